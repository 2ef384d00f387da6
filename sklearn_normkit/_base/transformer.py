"""Feature names, and ``set_output`` for 2-D results only."""

from collections.abc import Sequence
from types import FunctionType
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from sklearn_normkit import _sklearn
from sklearn_normkit._base.estimator import Estimator, S
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import entry_point
from sklearn_normkit._inputs import frames, several
from sklearn_normkit._inputs.container import nan_for_masked

Names = NDArray[np.object_]

_TAKE_DATA = (
    *("fit", "fit_transform", "_learned"),
    *("transform", "inverse_transform", "revert"),
)


class Transformer(TransformerMixin, Estimator[S]):
    """Base class of the estimators that transform."""

    def __init_subclass__(cls, **kwargs: object) -> None:
        # scikit-learn's wrapper would put N-D results, and tuples, into frames too.
        super().__init_subclass__(**kwargs | {"auto_wrap_output_keys": None})
        for name in _TAKE_DATA:
            if isinstance(method := vars(cls).get(name), FunctionType):
                setattr(cls, name, entry_point(method))

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of 2-D results. Other results stay as they are.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            None changes nothing.

        Returns
        -------
        self : estimator
        """
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def get_feature_names_out(
        self, input_features: Sequence[str] | Names | None = None
    ) -> Names:
        """The names of the output's channels, which are those of the input.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Must equal ``feature_names_in_`` if that exists. Without either, the names
            are "x0", "x1" and so on.

        Returns
        -------
        names : ndarray of str objects
        """
        self._fitted()
        return np.asarray(_sklearn.check_feature_names_in(self, input_features))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags

    def _as_requested(
        self, result: Array, X: Array, columns: Names | None = None
    ) -> Array:
        """``result`` in the container that ``set_output`` asks for."""
        wanted = _sklearn.output_setting(self)
        if wanted == "default" or several.kind_of(result) or len(result.shape) != 2:
            return result
        adapter = _sklearn.container_adapter("transform", self)
        if frames.is_frame(result):  # it changes library without changing its values
            return frames.converted(result, wanted)
        if issparse(result):
            raise ValueError(
                f"{adapter.container_lib.capitalize()} output does not support sparse "
                'data. Pass a dense array, or use set_output(transform="default").'
            )
        if columns is None:
            columns = self.get_feature_names_out()
        if len(columns) != result.shape[1]:  # fitted on N-D data, without channels
            columns = np.array([f"x{at}" for at in range(result.shape[1])], object)
        table = devices.to_host(nan_for_masked(result))
        return adapter.create_container(table, X, columns)
