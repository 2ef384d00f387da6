import pytest

from sklearn_normkit import initializers
from sklearn_normkit.initializers._base import Initializer

CLASSES = [
    cls
    for cls in (getattr(initializers, name) for name in initializers.__all__)
    if issubclass(cls, Initializer)
]


@pytest.fixture(params=CLASSES, ids=lambda cls: cls.__name__)
def init(request):
    """Each public initializer."""
    cls = request.param
    return cls(0.3) if cls is initializers.Constant else cls()
