"""Counts the elements that kernels write, to show that an update does not copy what it leaves alone."""

from unittest import mock

import niello
from niello.ir import dims
from niello.ir.primitives import Scatter
from niello.runtime.executable import BoundStage


def counting_writes(model, feeds, into=None):
    """The outputs of one run, and the count. Sizes that are measured inside a loop are beyond it."""
    sizes, run = {}, BoundStage.run

    def noting_sizes(*arguments):
        sizes.update(found := run(*arguments))
        return found

    with mock.patch.object(BoundStage, "run", noting_sizes), niello.trace() as trace:
        results = model.run(feeds, into)
    return results, sum(launch.runs * _written(launch._step, sizes) for launch in trace.launches)


def _written(step, sizes):
    signature = step.kernel.signature
    own = {name: sizes[theirs] for name, theirs in zip(signature.sizes, step.sizes, strict=True)}
    parts = (node.inputs[1] if isinstance(node.op, Scatter) else node for node in signature.outputs)
    return sum(dims.evaluate(node.size, own) for node in parts)
