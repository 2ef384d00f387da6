"""The hybrid as scikit-learn sees it: its parameters, tags and diagram."""

from collections import Counter
from typing import Any, Self

from sklearn.utils import Tags, get_tags

from sklearn_normkit._base.estimator import all_or_nothing, is_integer
from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._sklearn import VisualBlock

PASSTHROUGH = "passthrough"


def is_passthrough(member: Any) -> bool:
    return isinstance(member, str) and member == PASSTHROUGH


class HybridParams(StreamingTransformer):
    """Everything that follows from ``transformers`` and ``remainder`` alone."""

    transformers: Any
    remainder: Any
    channel_axis: int
    n_jobs: int | None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; if ``deep``, each member too, and its own as name__param.

        Parameters
        ----------
        deep : bool, default=True

        Returns
        -------
        params : dict
        """
        params = super().get_params(deep=deep)
        for name, member, _ in self._triples() if deep else ():
            params[name] = member
            if hasattr(member, "get_params") and not isinstance(member, type):
                params |= {f"{name}__{k}": v for k, v in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A group's name stands for its whole member.

        Parameters
        ----------
        **params
            As listed by :meth:`get_params`.

        Returns
        -------
        self : estimator
        """
        with all_or_nothing(self):
            return self._set_params(params)

    def _set_params(self, params: dict[str, Any]) -> Self:
        if "transformers" in params:
            self.transformers = params.pop("transformers")
        triples = self._triples()
        if any(name in params for name, _, _ in triples):
            self.transformers = [
                (name, params.pop(name, member), selector)
                for name, member, selector in triples
            ]
        members = {name: member for name, member, _ in self._triples()}
        members["remainder"] = params.get("remainder", self.remainder)
        for key in params:
            name, nested, _ = key.partition("__")
            if nested and isinstance(members.get(name), str):
                raise ValueError(
                    f"Cannot set {key!r}: the group {name!r} is {members[name]!r}."
                )
        return super().set_params(**params)

    def _triples(self) -> list[tuple[str, Any, Any]]:
        """``transformers``; nothing if it is malformed, which ``fit`` reports."""
        given = self.transformers
        valid = isinstance(given, list | tuple) and all(
            isinstance(item, list | tuple)
            and len(item) == 3
            and isinstance(item[0], str)
            for item in given
        )
        return list(given) if valid else []

    def _templates(self) -> list[Any]:
        """The members as given, without those that are only a word."""
        members = [member for _, member, _ in self._triples()] + [self.remainder]
        return [member for member in members if hasattr(member, "fit")]

    def _supports(self, method: str) -> bool:
        return all(hasattr(member, method) for member in self._templates())

    def _check_params(self) -> None:
        triples = self._triples()
        empty = isinstance(self.transformers, list | tuple) and not self.transformers
        self._require(
            triples or empty, "transformers", "a list of (name, transformer, selector)"
        )
        axis, jobs = self.channel_axis, self.n_jobs
        self._require(
            is_integer(axis) and axis != 0, "channel_axis", "an integer other than 0"
        )
        self._require(
            jobs is None or (is_integer(jobs) and jobs),
            "n_jobs",
            "None or an integer other than 0",
        )
        counts = Counter(name for name, _, _ in triples)
        counts.update(["transformers", "remainder", "channel_axis", "n_jobs"])
        for name, member, _ in triples:
            if counts[name] > 1 or "__" in name:
                raise ValueError(
                    f"The group name {name!r} must be unique, must differ from the "
                    "hybrid's own parameters, and must not contain '__'."
                )
            _check_member(member, f"The member of the group {name!r}")
        _check_member(self.remainder, "remainder")

    def _sk_visual_block_(self) -> Any:
        triples = [*self._triples(), ("remainder", self.remainder, "all the rest")]
        names, members, selectors = zip(*triples, strict=True)
        return VisualBlock("parallel", members, names=names, name_details=selectors)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        members = [get_tags(m) for m in self._templates() if not isinstance(m, type)]
        tags.array_api_support = all(member.array_api_support for member in members)
        tags.input_tags.allow_nan = all(
            member.input_tags.allow_nan for member in members
        )
        tags.input_tags.positive_only = any(m.input_tags.positive_only for m in members)
        tags.target_tags.required = any(m.target_tags.required for m in members)
        kept = [getattr(m.transformer_tags, "preserves_dtype", ()) for m in members]
        tags.transformer_tags.preserves_dtype = [
            dtype
            for dtype in ("float64", "float32", "float16")
            if all(dtype in dtypes for dtypes in kept)
        ]
        return tags


def _check_member(member: Any, who: str) -> None:
    usable = hasattr(member, "fit") and hasattr(member, "transform")
    if is_passthrough(member) or (usable and not isinstance(member, type)):
        return
    hint = ""
    if isinstance(member, str) and member == "drop":
        hint = " The output has the input's layout, so drop columns in another step."
    raise ValueError(
        f'{who} must be a transformer instance or "passthrough", got {member!r}.{hint}'
    )
