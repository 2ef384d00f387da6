"""Pickle format 1, which kept what was fitted in loose private attributes."""

from sklearn_normkit._saving import Saved, format_of


def upgrade(attributes: Saved, saved: Saved) -> None:
    """Gather those of an estimator that was ``saved`` in it into one ``_state``."""
    if format_of(saved) != 1:
        return
    take = attributes.pop
    fitted, width = "_home" in attributes, attributes.get("n_features_in_")
    schema = {
        "feature_names": attributes.get("feature_names_in_"),
        "other_labels": take("_labels", None),
        "home": take("_home", None),
        "masked": take("_needs_mask", False),
    }
    if "_width" in attributes:  # a scaler
        width = take("_width")
        state = {
            "summary": take("_summary", None),
            "affine": take("_affine", None),
            "pooled": take("_pooled", attributes["channel_axis"] is None),
            "fixed": take("_fixed", False),
            "given_labels": take("_given_labels", None),
        }
    elif "_plan" in attributes:
        state = {
            "groups": take("_plan"),
            "keys": take("_keys"),
            "framed": take("_framed"),
            "fixed": fitted and schema["home"] is None,
        }
    elif "_shapes" in attributes:
        state = {name: take(f"_{name}") for name in ("shapes", "columns", "container")}
    elif "_tabular" in attributes:
        state = {"flat": take("_flat"), "tabular": take("_tabular")}
    elif "_target_columns" in attributes:
        state = {"flatten": take("_flatten"), "columns": take("_target_columns")}
    else:
        return
    attributes["_state"] = state | {"schema": schema | {"width": width}}
