"""Fitted models as torch modules. Only ``_export`` may be imported without torch."""
