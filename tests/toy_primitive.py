"""A primitive that needs a kernel of its own, and its solver. Workers import this module too."""

from dataclasses import dataclass

import numpy as np

from niello.compiler.backends.solver import FixedSolver
from niello.ir.node import Primitive


@dataclass(frozen=True)
class Decay(Primitive):
    """(x, a rate of one element): y[k] = x[k] + rate * y[k - 1]."""

    has_own_loops = is_sequential = True

    def infer(self, x, rate):
        return x.dtype, x.shape

    def reference(self, x, rate):
        return np.array([x[: k + 1] @ rate ** np.arange(k, -1, -1) for k in range(len(x))], x.dtype)


class DecaySolver(FixedSolver):
    name = "decay"
    generator = "toy_primitive:generate"

    def is_applicable(self, signature, target):
        return isinstance(signature.outputs[0].op, Decay)


def generate(signature, target):
    from niello.compiler.backends.cpu.kernels import frame, rows
    from niello.compiler.emit.control import Local, each
    from niello.compiler.emit.registers import SCALAR, constant
    from niello.compiler.loops.lowering import Lowering

    x, rate = signature.outputs[0].inputs
    with frame.kernel(signature, {}, SCALAR) as kernel:
        operands, total = rows.Operands(kernel, Lowering(signature)), Local(constant(0, x.dtype))
        for k in each(0, kernel.scope.index(x.size)):
            total.set(operands.read(x, k) + operands.read(rate, 0) * total.get())
            operands.output(0)[k] = total.get()
    return frame.Generated(kernel.module, items=1)
