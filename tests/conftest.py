import dataclasses
import os
import signal
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("NIELLO_TEST_DATA", ROOT.parent / "shared"))

# Tests never touch the user's cache. Theirs is kept between runs, since compiling is most of a cold run's time.
os.environ["NIELLO_CACHE_DIR"] = str(ROOT / ".cache" / "tests")
for name in ("NIELLO_THREADS", "NIELLO_DEBUG", "NIELLO_CACHE_MB", "NIELLO_FIND"):
    os.environ.pop(name, None)
signal.signal(signal.SIGINT, signal.default_int_handler)  # Some tests press Ctrl-C, which a background job ignores.


def pytest_make_parametrize_id(val, argname):
    """Workers must collect the same names, and an archive's bytes hold the time at which it was made."""
    return argname if isinstance(val, bytes) else None


def unavailable(reason):
    """Skip a test that lacks something, except in CI, where nothing may be lacking."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session", name="unavailable")
def unavailable_fixture():
    return unavailable


@pytest.fixture(scope="session")
def shared():
    """The folder of test data beside the checkout."""
    if not SHARED.is_dir():
        unavailable(f"the test data is not at {SHARED}; set NIELLO_TEST_DATA")
    return SHARED


@pytest.fixture(scope="session")
def gpu():
    """The GPU's target."""
    import niello
    from niello.runtime import devices

    try:
        return devices.create("gpu").target
    except niello.DeviceError as error:
        return unavailable(str(error))


@pytest.fixture
def limit(gpu, monkeypatch):
    """Make the GPU seem a lesser one."""
    from niello.runtime.devices.gpu import adapter

    def apply(**limits):
        connection = adapter.connect()
        monkeypatch.setattr(connection, "target", dataclasses.replace(connection.target, **limits))

    return apply


@pytest.fixture(autouse=True)
def gpu_if_asked_for(request):
    if hasattr(request.node, "callspec") and request.node.callspec.params.get("device") == "gpu":
        request.getfixturevalue("gpu")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("NIELLO_CACHE_DIR", str(folder))
    return folder
