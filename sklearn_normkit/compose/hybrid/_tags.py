"""Derives a hybrid's scikit-learn tags from those of its members."""

from collections.abc import Sequence

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags

_FLOAT_DTYPES = ("float64", "float32", "float16")


def set_tags_from_members(tags: Tags, members: Sequence[BaseEstimator]) -> None:
    """Change a hybrid's ``tags`` so that it supports only what all its members support,
    and requires whatever one of them requires."""
    # A class in place of an instance has no tags, and is reported by the fit.
    member_tags = [
        get_tags(member) for member in members if not isinstance(member, type)
    ]
    input_tags = [each.input_tags for each in member_tags]
    tags.array_api_support = all(each.array_api_support for each in member_tags)
    tags.input_tags.allow_nan = all(each.allow_nan for each in input_tags)
    tags.input_tags.positive_only = any(each.positive_only for each in input_tags)
    tags.target_tags.required = any(each.target_tags.required for each in member_tags)
    preserved_by_member = [
        getattr(each.transformer_tags, "preserves_dtype", ()) for each in member_tags
    ]
    tags.transformer_tags.preserves_dtype = [
        dtype
        for dtype in _FLOAT_DTYPES
        if all(dtype in preserved for preserved in preserved_by_member)
    ]
