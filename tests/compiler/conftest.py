import dataclasses

import pytest

from niello.runtime.devices.cpu import target


@pytest.fixture(params=["host", "wide"])
def any_vectors(request, monkeypatch):
    """Runs a test twice: the second time with the tiles and layouts of AVX-512, on this machine's instructions."""
    if request.param == "wide":
        wide = dataclasses.replace(target.host(), vector_bytes=64, registers=32, l2_bytes=1 << 20)
        monkeypatch.setattr(target, "current", lambda: wide)
