import contextlib
import logging
import warnings

import pytest
import torch

# pytest listens to loggers that do not propagate, and PyTorch renders every graph for anyone who listens to this one.
logging.getLogger("torch.__trace").propagate = True
logging.getLogger("torch.__trace").setLevel(logging.WARNING)


@pytest.fixture(autouse=True)
def inference():
    """Each test starts afresh, without gradients, and fails if it leaves anything to PyTorch unawares."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", message="Niello leaves")
        yield


@pytest.fixture
def agree():
    """Compiles a function, and checks it against PyTorch on each tuple of arguments."""

    def check(function, *calls, **settings):
        compiled = torch.compile(function, backend="niello", **settings)
        for arguments in calls:
            torch.testing.assert_close(compiled(*arguments), function(*arguments), rtol=1e-4, atol=1e-5, equal_nan=True)
        return compiled

    return check


@pytest.fixture
def no_compiling():
    """A context in which no plan may be compiled."""

    @contextlib.contextmanager
    def forbid(is_forbidden=True):
        with pytest.MonkeyPatch.context() as patch:
            if is_forbidden:
                patch.setattr("niello.compiler.pipeline.compile_graph", lambda *_: pytest.fail("it compiled again"))
            yield

    return forbid
