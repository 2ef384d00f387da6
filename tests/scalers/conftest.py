import pytest

from reference import SCALERS


@pytest.fixture(params=SCALERS, ids=lambda kind: kind.__name__)
def kind(request):
    """Each scaler class."""
    return request.param
