"""A scikit-learn callback that notes every call, and reaches every step."""

import pytest


def new_recorder():
    module = pytest.importorskip("sklearn.callback", reason="needs scikit-learn 1.9")
    # In 1.9 a callback follows a protocol; from 1.10 it has base classes.
    mixin = getattr(module, "AutoPropagatedCallbackMixin", None)

    class Recorder(*([mixin, module.FitCallback] if mixin else [])):
        max_propagation_depth = None

        def __init__(self):
            self.events = []

        def setup(self, estimator, context):
            self.events.append(("setup", type(estimator).__name__))

        def on_fit_task_begin(self, estimator, context):
            self.events.append(("begin", type(estimator).__name__))

        def on_fit_task_end(self, estimator, context):
            self.events.append(("end", type(estimator).__name__))

        def teardown(self, estimator, context):
            self.events.append(("teardown", type(estimator).__name__))

    return Recorder()
