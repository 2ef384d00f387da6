"""How NormalizedRegressor learns: read the rows, scale them, train on them."""

from typing import Any

from sklearn import clone

from sklearn_normkit._base.estimator import Estimator
from sklearn_normkit._inputs import masks, names, several
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit.compose._adapters import as_member
from sklearn_normkit.compose._delegation import takes, wants_table, weight_arguments
from sklearn_normkit.compose._hybrid import MultiInputHybrid
from sklearn_normkit.compose._members import Member, or_true
from sklearn_normkit.compose._rows import Rows, read_rows
from sklearn_normkit.sequences import Flatten


class RegressorFitting(Estimator):
    """The fitting half of NormalizedRegressor."""

    _private_state = ("_flatten", "_target_columns")

    regressor: Any
    input_transformer: Any
    target_transformer: Any
    _flatten: Flatten | None
    """What makes one table of the targets, if the regressor needs that."""
    _target_columns: list[tuple[Any, Any]]
    """The key of each target array, with its column names if it has any."""

    def _start(self) -> None:
        self.regressor_ = clone(self.regressor)
        self.input_transformer_ = clone(self.input_transformer, safe=False)
        self.target_transformer_ = clone(self.target_transformer, safe=False)

    def _member(self, role: str) -> Member | None:
        transformer = getattr(self, f"{role}_transformer_")
        if transformer is None:
            return None
        masked = role == "input" and self._needs_mask
        return as_member(transformer, f"{role}_transformer", masked=masked)

    def _read(
        self,
        method: str,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        mask: Any = None,
        target_mask: Any = None,
    ) -> Rows:
        """The rows that the regressor's ``method`` can use."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                "None."
            )
        self._check_input(X)
        rows = read_rows(
            X,
            y,
            sample_weight,
            mask,
            target_mask,
            transformer=self.target_transformer,
            partial_ok=takes(self.regressor, method, "target_mask"),
        )
        if self._has_data:
            found, fitted = rows.columns, dict(self._target_columns)
            several.check_keys(found, fitted, "y")
            for key, columns in found.items():
                names.check_same(fitted[key], columns)
        return rows

    def _check_input(self, X: Any) -> None:
        """Refuse what a member would read in a way that suits y, but not X."""
        if self.input_transformer is None or several.kind_of(X):
            return
        if isinstance(self.input_transformer, MultiInputHybrid):
            several.inputs_of(X)  # a list of arrays is ambiguous
        resolve_axis(None, tuple((X if hasattr(X, "shape") else as_array(X)).shape))

    def _learn_scales(self, method: str, rows: Rows) -> tuple[Any, Any]:
        """Teach both transformers. "fit_transform" returns the scaled X and y."""
        X, y = rows.X, rows.y
        if member := self._member("input"):
            member, X = member.learn(method, X, y, rows.weight, rows.mask)
            self.input_transformer_ = member.transformer
            self._needs_mask = member.masked
        if member := self._member("target"):
            member, y = member.learn(method, y, None, rows.weight, rows.target_mask)
            self.target_transformer_ = member.transformer
        return X, y

    def _scaled(self, rows: Rows) -> tuple[Any, Any]:
        X, y = rows.X, rows.y
        if member := self._member("input"):
            X = member.apply("transform", X, or_true(rows.mask))
        if member := self._member("target"):
            y = member.apply("transform", y, or_true(rows.target_mask))
        return X, y

    def _train(self, method: str, rows: Rows, X: Any, y: Any) -> None:
        """Call the regressor's ``method`` on the rows, scaled to X and y."""
        y = rows.zeroed(y)
        if not self._has_data:
            self._target_columns, self._flatten = list(rows.columns.items()), None
            if (several.kind_of(y) or y.ndim > 2) and wants_table(self.regressor_):
                self._flatten = Flatten().set_output(transform="default").fit(y)
        options = weight_arguments(self.regressor_, method, rows.weight)
        options |= self._mask_argument(method, rows.mask)
        options |= self._target_mask_argument(method, rows)
        y = y if self._flatten is None else self._flatten.transform(y)
        getattr(self.regressor_, method)(X, y, **options)

        first = self.input_transformer_
        first = self.regressor_ if first is None else first
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(first, name):
                setattr(self, name, getattr(first, name))
        self._record_home(None)

    def _mask_argument(self, method: str, mask: Any) -> dict[str, Any]:
        if mask is not None and takes(self.regressor_, method, "mask"):
            return {"mask": mask}
        if masks.is_given(mask) and self.input_transformer_ is None:
            raise ValueError(
                "mask was given, but no part takes it: there is no input_transformer, "
                f"and {type(self.regressor_).__name__}.{method} has no such argument."
            )
        return {}

    def _target_mask_argument(self, method: str, rows: Rows) -> dict[str, Any]:
        needed = masks.is_given(rows.target_mask) or not rows.presence.table.all()
        if not (needed and takes(self.regressor_, method, "target_mask")):
            return {}
        if self._flatten is None:
            return {"target_mask": rows.full_target_mask}
        return {"target_mask": rows.presence.table_by(dict(self._target_columns))}

    def _check_trained(self) -> None:
        if not self._has_data:
            raise ValueError(
                f"{type(self).__name__} has nothing to fit: there are no samples, or "
                "every target is absent (NaN or masked) or has a weight of zero."
            )

    def _check_params(self) -> None:
        for name, methods in (
            ("regressor", ("fit", "predict")),
            ("input_transformer", ("fit", "transform")),
            ("target_transformer", ("fit", "transform", "inverse_transform")),
        ):
            part = getattr(self, name)
            if part is not None or name == "regressor":
                usable = all(hasattr(part, method) for method in methods)
                expected = f"an estimator with {', '.join(methods)}"
                self._require(usable and not isinstance(part, type), name, expected)

    def _supports(self, method: str) -> bool:
        parts = (self.regressor, self.input_transformer, self.target_transformer)
        return all(part is None or hasattr(part, method) for part in parts)
