import pytest

from niello import graphblas


@pytest.fixture(params=["reference", "cpu"])
def device(request):
    with graphblas.use(device=request.param):
        yield request.param


@pytest.fixture
def reference():
    """For what does not depend on the device, and would compile many kernels."""
    with graphblas.use(device="reference"):
        yield
