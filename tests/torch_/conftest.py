import contextlib
import logging
import warnings

import pytest
import torch
from torch.utils._pytree import tree_leaves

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


def _results_and_gradients(function, arguments, parameters):
    leaves = [x.detach().requires_grad_() if torch.is_tensor(x) and x.is_floating_point() else x for x in arguments]
    with torch.enable_grad():
        results = [x for x in tree_leaves(function(*leaves)) if x.requires_grad]
    generator = torch.Generator().manual_seed(1)
    tangents = [torch.randn(x.shape, dtype=x.dtype, generator=generator) for x in results]
    wanted = [x for x in (*leaves, *parameters) if torch.is_tensor(x) and x.requires_grad]
    return results, torch.autograd.grad(results, wanted, tangents, materialize_grads=True)


@pytest.fixture
def learn():
    """Like `agree`, but it also checks the gradients of the float arguments, and of a module's parameters."""

    def check(function, *calls, compiled=None, tolerance=1e-4, **settings):
        compiled = torch.compile(function, backend="niello", **settings) if compiled is None else compiled
        parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
        for arguments in calls:
            found = [_results_and_gradients(each, arguments, parameters) for each in (compiled, function)]
            for actual, expected in zip(*found):
                # A gradient that is 0 but for rounding, as of a bias before a normalisation, has no norm to go by.
                floor = 1e-2 * max(x.float().norm() for x in expected)
                for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
                    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                    assert (ours - theirs).float().norm() <= tolerance * max(theirs.float().norm(), floor), number
        return compiled

    return check


@pytest.fixture(params=["cpu", "gpu"])
def on_each_device(request):
    """Settings for `torch.compile`."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    return {"options": {"device": request.param}}


@pytest.fixture
def saved_by():
    """Gives the tensors that a call keeps for its backward pass."""

    def call(function, *arguments):
        saved = []
        with torch.enable_grad():
            function(*arguments)
            with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
                function(*arguments)
        return saved

    return call
