import os
import re
from contextlib import ExitStack

# SciPy reads this on import. Without it scikit-learn skips its array API checks.
os.environ["SCIPY_ARRAY_API"] = "1"
# JAX would otherwise claim most of a GPU that torch and CuPy share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")  # to shard arrays over
# Triton reads this on import. Without a GPU, its interpreter runs the kernels.
if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))):
    os.environ.setdefault("TRITON_INTERPRET", "1")

import numpy as np
import pytest

from backends import ENGINES, GPUS, LIBRARIES, use_backend, use_engine


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail any skipped test, unless it needs a GPU or real ND4J files",
    )


def _forbid_skip(report, config):
    if report.skipped and config.getoption("--no-skips"):
        reason = report.longrepr[-1]
        if not re.search("gpu|cuda|cupy|NORMKIT_ND4J_DATA", reason, re.IGNORECASE):
            report.outcome, report.longrepr = "failed", f"--no-skips: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip((yield), collector.config)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    """Each way in which NumPy arrays are processed."""
    return use_engine(request.param, monkeypatch)


@pytest.fixture(params=ENGINES + LIBRARIES + GPUS)
def backend(request, monkeypatch):
    """Each engine, array library and device."""
    with ExitStack() as stack:
        yield use_backend(request.param, monkeypatch, stack)


@pytest.fixture(params=LIBRARIES + GPUS)
def library(request, monkeypatch):
    """Each array library and device other than NumPy."""
    with ExitStack() as stack:
        yield use_backend(request.param, monkeypatch, stack)
