"""Load pickles of format 1, which kept what was fitted in loose private attributes."""

from sklearn_normkit._saving import Saved, read_format


def upgrade(attributes: Saved, saved: Saved) -> None:
    """Convert the attributes of an estimator that was pickled in format 1.

    That format kept each fitted value in a private attribute, and later ones keep them
    in one ``_state`` dict. Its "schema" describes the fitted data, such as the number
    of features ("width") and an array that records the device ("home").

    ``attributes`` is the ``__dict__`` of the estimator, and is changed in place.
    ``saved`` is its pickle. Nothing happens if that has another format.
    """
    if read_format(saved) != 1:
        return
    was_fitted = "_home" in attributes
    width = attributes.get("n_features_in_")
    schema = {
        "feature_names": attributes.get("feature_names_in_"),
        "other_labels": attributes.pop("_labels", None),
        "home": attributes.pop("_home", None),
        "masked": attributes.pop("_needs_mask", False),
    }
    # Each class is recognized by an attribute that only it had. The keys of ``state``
    # are the fields of the NamedTuple in which that class now keeps its fit.
    if "_width" in attributes:  # a scaler
        width = attributes.pop("_width")
        state = {
            "summary": attributes.pop("_summary", None),
            "affine": attributes.pop("_affine", None),
            "pooled": attributes.pop("_pooled", attributes["channel_axis"] is None),
            "fixed": attributes.pop("_fixed", False),
            "given_labels": attributes.pop("_given_labels", None),
        }
    elif "_plan" in attributes:  # MultiInputHybrid
        state = {
            "groups": attributes.pop("_plan"),
            "keys": attributes.pop("_keys"),
            "framed": attributes.pop("_framed"),
            # Fitted with no data seen means that its scalers came with statistics.
            "fixed": was_fitted and schema["home"] is None,
        }
    elif "_shapes" in attributes:  # Flatten
        state = {
            "shapes": attributes.pop("_shapes"),
            "columns": attributes.pop("_columns"),
            "container": attributes.pop("_container"),
        }
    elif "_tabular" in attributes:  # PadSequences
        state = {"flat": attributes.pop("_flat"), "tabular": attributes.pop("_tabular")}
    elif "_target_columns" in attributes:  # NormalizedRegressor
        state = {
            "flatten": attributes.pop("_flatten"),
            "columns": attributes.pop("_target_columns"),
        }
    else:  # It was saved before any fit.
        return
    attributes["_state"] = state | {"schema": schema | {"width": width}}
