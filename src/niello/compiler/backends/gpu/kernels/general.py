"""Generates any nest for the GPU, with a thread for each element or several for each row."""

from __future__ import annotations

from collections.abc import Sequence

from niello.compiler.backends.gpu import fission
from niello.compiler.backends.gpu.fission import RUN
from niello.compiler.backends.gpu.kernels import memory, rows
from niello.compiler.backends.gpu.kernels.collectives import combining
from niello.compiler.backends.gpu.kernels.frame import Kernel, Shaders
from niello.compiler.backends.gpu.kernels.pairs import UINT32
from niello.compiler.backends.gpu.kernels.scopes import in_quads, is_bound_by_memory
from niello.compiler.backends.gpu.solvers.dense import RowConfig
from niello.compiler.emit import registers
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.sums import LONGEST_RUN
from niello.compiler.loops import nest
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims, scalar, terms
from niello.ir.dims import Shape, Variable
from niello.ir.dtypes import INT32
from niello.ir.node import Node
from niello.ir.primitives import Scan, Scatter
from niello.ir.scalar import ScalarOp
from niello.ir.signature import Signature
from niello.ir.terms import Store, Term
from niello.runtime.devices.gpu.target import GpuTarget

_FEWEST_IN_QUADS = 4096  # Fewer elements need all the threads that they can get.


def generate(signature: Signature, target: GpuTarget) -> Shaders:
    kernel, lowered, root = Kernel(signature, target), nest.lower(signature, keeps_rows=False), signature.outputs[0]
    if isinstance(root.op, Scan):
        _scan(kernel, root, root.op)
    elif isinstance(root.op, Scatter) and root.op.combine and not root.op.combine.identity:
        # The order of such updates matters, so one thread applies all that can collide.
        with kernel.over([loop for loop in lowered.loops if loop not in lowered.ordered]) as shader:
            _in_order(shader.scope, [loop for loop in lowered.loops if loop in lowered.ordered], lowered.body)
    elif isinstance(root.op, Scatter) and lowered.ordered:
        _colliding_scatter(kernel, root, root.op)
    else:
        run_nests(kernel, fission.split(lowered, signature.sizes))
    return kernel.finish()


def generate_rows(signature: Signature, target: GpuTarget, perf_config: RowConfig | None = None) -> Shaders:
    kernel, lowered = Kernel(signature, target), nest.lower(signature, keeps_rows=False)
    found = fission.as_rows(lowered, signature.sizes)
    assert found is not None
    # A free length may turn out to be too much for one workgroup.
    is_long, config = dims.minimum(found.length // (fission.LONGEST_ROW + 1), 1), perf_config or rows.heuristic(found)
    if is_long != 0:
        with kernel.only_if(is_long):
            run_nests(kernel, fission.split(lowered, signature.sizes))
    with kernel.only_if(1 - is_long):
        rows.dispatch(kernel, found, config)
    return kernel.finish(config)


def run_nests(kernel: Kernel, split: fission.Split) -> None:
    for name, (dtype, count) in split.temporaries.items():
        kernel.temporary(name, dtype, count)
    for part in split.nests:
        is_narrow = part in split.totals and dims.at_most(dims.product(x.extent for x in part.loops), RUN)
        if is_narrow and (found := fission.as_rows(part, kernel.signature.sizes)):
            rows.dispatch(kernel, found, rows.heuristic(found))
        elif _goes_in_quads(part, is_in_place=bool(kernel.signature.updates)):
            quad, stores = in_quads(part.loops[-1], part.body)
            with kernel.over([*part.loops[:-1], quad]) as shader:
                shader.scope.run_quads(stores)
        else:
            with kernel.over(part.loops) as shader:
                shader.scope.run(part.body)


def _goes_in_quads(part: nest.Nest, is_in_place: bool) -> bool:
    if dims.at_most(dims.product(x.extent for x in part.loops), _FEWEST_IN_QUADS - 1):
        return False
    *outer, last = part.loops
    if not all(isinstance(x, Store) for x in part.body) or not is_bound_by_memory(last, part.body):
        return False
    # Where whole tensors are walked in step, the last quad may reach into their padding.
    indices = {index for term in terms.walk(*part.body) for index in term.indices if last.name in index.free}
    return last.extent % 4 == 0 or (not outer and not is_in_place and indices == {last})


def _scan(kernel: Kernel, root: Node, op: Scan) -> None:
    """A thread scans one run of a line. Where there are several, their totals are found and scanned first."""
    lowering, length = Lowering(kernel.signature), root.shape[op.axis]
    before, after = root.shape[: op.axis], root.shape[op.axis + 1 :]
    outer, inner, step, run = map(
        lowering.fresh.one, (dims.product(before), dims.product(after), length, dims.ceil_div(length, RUN))
    )
    index = (*dims.unflatten(outer, before), step, *dims.unflatten(inner, after))
    element, place = lowering(root.inputs[0], index), dims.flatten(index, root.shape)
    total_place = dims.flatten((outer, run, inner), (outer.extent, run.extent, inner.extent))
    identity = op.function.start(root.dtype)

    def scan_runs(is_final: bool, has_totals: bool) -> None:
        with kernel.over([outer, run, inner]) as shader:
            # What came before stays apart, since each small element would be rounded as it met a large total.
            total, earlier = (Local(registers.constant(identity, root.dtype)) for _ in range(2))
            scope, first = shader.scope, shader.scope.index(run) * RUN
            if is_final and has_totals:
                with when(first > 0):
                    earlier.set(shader.buffer("totals")[scope.bind().index(total_place - inner.extent)])
            for at in scope.steps(step, registers.SCALAR, (first, (first + RUN).min(shader.size(length)))):
                total.set(total.get().call(op.function, at.value(element)))
                if is_final:
                    shader.buffer("out0")[at.index(place)] = earlier.get().call(op.function, total.get())
            if not is_final:
                shader.buffer("totals")[scope.index(total_place)] = total.get()

    if has_totals := not dims.at_most(length, RUN):
        kernel.temporary("totals", root.dtype, outer.extent * run.extent * inner.extent)
        scan_runs(False, has_totals)
        with kernel.over([outer, inner]) as shader:
            totals, earlier = shader.buffer("totals"), Local(registers.constant(identity, root.dtype))
            for first in each(0, count := shader.size(run.extent), LONGEST_RUN):
                total = Local(registers.constant(identity, root.dtype))
                for number in each(first, (first + LONGEST_RUN).min(count)):
                    at = shader.scope.bind({run: number}).index(total_place)
                    total.set(total.get().call(op.function, totals[at]))
                    totals[at] = earlier.get().call(op.function, total.get())
                earlier.set(earlier.get().call(op.function, total.get()))
    scan_runs(True, has_totals)


def _in_order(scope: Scope, loops: Sequence[Variable], body: Sequence[Term]) -> None:
    if not loops:
        scope.run(body)
        return
    for inner in scope.steps(loops[0], registers.SCALAR):
        _in_order(inner, loops[1:], body)


def _colliding_scatter(kernel: Kernel, root: Node, op: Scatter) -> None:
    """Updates that combine do so atomically. Of those that do not, the last to name each element is found first.

    Elements that share a word are combined in a temporary, where each has its own.
    """
    lowering, (_, updates, *indices) = Lowering(kernel.signature), root.inputs
    index = lowering.variables(updates.shape)
    variables, update = [x for x in index if isinstance(x, Variable)], lowering(updates, index)

    def after(at: Shape) -> Term:
        """One more than the offset, since an index that is out of range gives 0."""
        return terms.convert(terms.position(dims.flatten(at, root.shape) + 1), INT32)

    lookup = lowering.lookup(root, [lowering(along, index) for along in indices], root.shape, after)
    phases: tuple[str, ...] = ("combine",)
    if op.combine is None:
        kernel.temporary("latest", UINT32, root.size)
        phases = "clear", "claim", "write"
    elif root.dtype.itemsize < 4 and not memory.has_atomic(op.combine, root.dtype):
        kernel.temporary("wide", root.dtype, root.size)
        phases = "widen", "combine", "narrow"
    for phase in phases:
        with kernel.over(variables) as shader, when((place := shader.scope.value(lookup) - 1) >= 0):
            output, number = shader.buffer("out0"), shader.position.to(UINT32)
            match phase, op.combine:
                case "combine", ScalarOp() as function:
                    totals, value = shader.buffer("wide") if len(phases) > 1 else output, shader.scope.value(update)
                    if memory.has_atomic(function, root.dtype):
                        totals.fetch(function, place, value)
                    else:
                        totals.combine(place, value, combining(function), function.start(root.dtype))
                case "widen", _:
                    shader.buffer("wide")[place] = output[place]
                case "narrow", _:
                    output[place] = shader.buffer("wide")[place]
                case "clear", _:
                    shader.buffer("latest")[place] = 0
                case "claim", _:
                    shader.buffer("latest").fetch(scalar.MAX, place, number)
                case "write", _:
                    with when(shader.buffer("latest")[place].equals(number)):
                        output[place] = shader.scope.value(update)
