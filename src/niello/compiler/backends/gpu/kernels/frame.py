"""What every GPU kernel has in common. A kernel is a sequence of dispatches, each of which runs one shader.

    kernel = Kernel(signature, target)
    kernel.temporary("sums", dtype, count)
    with kernel.over([row]) as shader:                # a thread for each point
        shader.scope.run(stores)
    with kernel.dispatch(groups, threads) as shader:  # workgroups, with memory and barriers of their own
        ...
    return kernel.finish(config)

Buffers are called "in0", "out0" and so on, as in terms, and an output that overwrites an input is the same buffer.
A dispatch sees all that those before it wrote. Inside one, `control` and `registers` work as they do for the CPU,
but on scalars only, and a word is an int32.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import arith, gpu, spirv

from niello.compiler.backends.gpu import demands
from niello.compiler.backends.gpu.kernels.arithmetic import Gpu
from niello.compiler.backends.gpu.kernels.memory import (
    CELL_BYTES,
    HALF,
    LONG,
    QUAD,
    WORD,
    Buffer,
    Cells,
    carrier,
    pointer_type,
)
from niello.compiler.backends.gpu.kernels.pairs import PAIR
from niello.compiler.backends.gpu.kernels.scopes import GpuScope
from niello.compiler.emit import machine
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.operations import walk
from niello.compiler.emit.registers import Reg, constant, mlir_type
from niello.errors import UnsupportedError
from niello.ir import dims, dtypes
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import INT32, INT64, DType
from niello.ir.signature import Signature
from niello.runtime.devices.gpu import abi
from niello.runtime.devices.gpu.abi import Dispatch, Fault, Word
from niello.runtime.devices.gpu.target import GpuTarget

THREADS = 128  # In a workgroup whose threads have nothing to do with each other.
# Besides its operands, a shader may bind its words, the fault record, and the temporaries of either width.
_OWN_BINDINGS = 4
_STRAIGHT_WORK = 32  # An estimate for a thread that has no loop, in multiply-adds.


@dataclass(frozen=True)
class Shaders:
    """What a GPU generator returns."""

    modules: Sequence[ir.Module]
    dispatches: tuple[Dispatch, ...]
    config: str
    scratch: Dim


@dataclass(frozen=True)
class _Place:
    source: int  # An operand's number, or abi.SCRATCH.
    dtype: DType
    start: Dim = 0  # In units of 16 bytes.


class Kernel:
    def __init__(self, signature: Signature, target: GpuTarget) -> None:
        self.signature, self.target = signature, target
        self._modules: list[ir.Module] = []
        self._dispatches: list[Dispatch] = []
        self._scratch: Dim = 0  # In units of 16 bytes.
        self._has_int64, self._work = demands.wants_int64(signature, target), demands.work(signature)
        self._condition: Dim = 1
        inputs, outputs = signature.inputs, signature.outputs
        self._places = {f"in{k}": _Place(k, node.dtype) for k, node in enumerate(inputs)}
        self._places |= {f"out{k}": _Place(len(inputs) + k, node.dtype) for k, node in enumerate(outputs)}
        self._places |= {f"in{source}": self._places[f"out{output}"] for output, source in signature.updates}

        # Operands beyond the bindings that a shader may have are copied to or from temporaries.
        sizes = dict(zip(self._places, (node.size for node in (*inputs, *outputs))))
        updated = {name for output, source in signature.updates for name in (f"out{output}", f"in{source}")}
        room = target.bindings - _OWN_BINDINGS - len(signature.updates)
        surplus = [name for name in reversed(sizes) if name not in updated][max(room, 0) :]
        self._spare_bindings = room - (len(sizes) - len(updated))
        for name in surplus:
            self._places[f"own {name}"] = self._places[name]
            self.temporary(name, self._places[name].dtype, sizes[name])
            if name.startswith("in"):
                self._copy(f"own {name}", name, sizes[name])
        self._copied_out = {name: sizes[name] for name in surplus if name.startswith("out")}

    def temporary(self, name: str, dtype: DType, count: Dim) -> None:
        """Declare a buffer that lasts for one run of the kernel. It starts with any contents, and is not packed."""
        self._places[name] = _Place(abi.SCRATCH, dtype, self._scratch)
        self._scratch += dims.ceil_div(count, 16 // carrier(dtype).itemsize) * self._condition

    @contextmanager
    def dispatch(
        self, groups: Dim, threads: int, arguments: Sequence[Dim] = (), in_teams: bool = False
    ) -> Iterator[Shader]:
        """Open a shader that `groups` workgroups run. There may be any number of them, or none.

        Only one that is `in_teams` uses subgroups, and so needs them of the adapter.
        """
        if threads > self.target.threads:
            raise UnsupportedError(f"{self.target.name} has at most {self.target.threads} threads in a workgroup")
        shader = Shader(self.target, self._places, threads, self._spare_bindings, self._has_int64)
        with shader._body(self.signature.sizes, arguments, in_teams and self.target.has("subgroups")):
            for count in demands.counts(self.signature):
                shader.size(count)  # Only to have it checked.
            yield shader
        if len(shader._bindings) > self.target.bindings:
            raise UnsupportedError(
                f"a kernel needs {len(shader._bindings)} buffers, and {self.target.name} binds {self.target.bindings}"
            )
        # All views of a buffer must agree on whether it is written.
        bindings = tuple((source, source in shader._written) for source, _ in shader._bindings)
        work = self._work if shader._has_loops else groups * threads * _STRAIGHT_WORK
        words, needs = tuple(shader._words), (threads, shader._shared_bytes)
        self._dispatches.append(Dispatch(len(self._modules), groups * self._condition, words, bindings, work, *needs))
        self._modules.append(shader._module)

    @contextmanager
    def over(self, variables: Sequence[Variable], arguments: Sequence[Dim] = (), team: int = 1) -> Iterator[Shader]:
        """Open a shader with `team` threads for each value of `variables`, which its scope knows. It has no barrier."""
        count, points = dims.product(variable.extent for variable in variables), THREADS // team
        with self.dispatch(dims.ceil_div(count, points), THREADS, arguments, in_teams=team > 1) as shader:
            shader.position = shader.group * points + shader.thread // team
            with when(shader.position < shader.size(count)):
                shader.scope = shader.at(variables, shader.position)
                yield shader

    @contextmanager
    def only_if(self, condition: Dim) -> Iterator[None]:
        """The dispatches and temporaries inside exist where the sizes make `condition` 1, and not where it is 0."""
        outer, self._condition = self._condition, self._condition * condition
        yield
        self._condition = outer

    def again(self, arguments: Sequence[Dim], only_if: Dim = 1) -> None:
        """Run the last shader once more with other arguments, where the sizes make `only_if` 1 and not 0."""
        first = next(x for x in self._dispatches if x.shader == len(self._modules) - 1)
        words = (*arguments, *first.words[len(arguments) :])
        self._dispatches.append(replace(first, groups=first.groups * only_if, words=words))

    def finish(self, config: object = "") -> Shaders:
        for name, count in self._copied_out.items():
            self._copy(name, f"own {name}", count)
        return Shaders(self._modules, tuple(self._dispatches), str(config), 16 * self._scratch)

    def _copy(self, source: str, destination: str, count: Dim) -> None:
        with self.over([Variable("element", count)]) as shader:
            shader.buffer(destination)[shader.position] = shader.buffer(source)[shader.position]


class Shader:
    """A shader that is being written. It binds only the buffers that it uses."""

    scope: GpuScope
    arguments: list[Reg]
    group: Reg  # The workgroup's number.
    thread: Reg  # The thread's number in its workgroup.
    position: Reg  # Under `Kernel.over`, the thread's number among all.
    subgroup_size: Reg | None = None  # If subgroups are in use. Each then has a run of the threads' numbers.

    def __init__(self, target: GpuTarget, places: dict[str, _Place], threads: int, spare: int, has_int64: bool) -> None:
        self.threads, self._target, self._places = threads, target, places
        self._bindings: dict[tuple[int, str], ir.Value] = {}  # By source and cell.
        self._written: set[int] = set()
        self._spare_bindings, self._wide_cell, self._has_loops = spare, LONG if has_int64 else PAIR, False
        self._words: list[Dim] = []
        self._sizes: dict[Dim, Reg] = {}
        self._shared_bytes = 0
        self._module = ir.Module.create()
        self._module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
        with ir.InsertionPoint(self._module.body):
            self._globals = gpu.GPUModuleOp("kernels").bodyRegion.blocks.append()
        with ir.InsertionPoint(self._globals):
            self._function = gpu.GPUFuncOp(ir.FunctionType.get([], []), abi.ENTRY_POINT, kernel=True)
        abi_attribute = f"#spirv.entry_point_abi<workgroup_size = [{threads}, 1, 1]>"
        self._function.attributes["spirv.entry_point_abi"] = ir.Attribute.parse(abi_attribute)
        self._entry = self._function.add_entry_block()
        self._machine = Gpu(self._entry, has_int64, target.has("float16"))

    def buffer(self, name: str) -> Buffer:
        return self._buffer(self._places[name])

    def shared(self, dtype: DType, count: int) -> Buffer:
        """A new array in workgroup memory."""
        return Buffer(self.array(self._cell(dtype), count), dtype)

    def quads(self, dtype: DType, count: int) -> Buffer:
        """One that is read and written only in runs of four."""
        return self.shared(dtype, 4 * count) if dtype.itemsize == 8 else Buffer(self.array(QUAD, count), dtype)

    def array(self, cell: str, count: int) -> Cells:
        name = f"shared{self._shared_bytes}"
        self._shared_bytes += count * CELL_BYTES[cell]
        if self._shared_bytes > self._target.shared_bytes:
            raise UnsupportedError(f"{self._target.name} has only {self._target.shared_bytes} bytes for a workgroup")
        array = pointer_type(f"!spirv.array<{count} x {cell}>", "Workgroup")
        with ir.InsertionPoint.at_block_begin(self._globals):
            spirv.GlobalVariable(array, name)
        return Cells(cell, "Workgroup", lambda _: (spirv.mlir_addressof(array, name), None))

    def barrier(self) -> None:
        """All threads of the workgroup must reach it. Each then sees what the others wrote to workgroup memory."""
        gpu.barrier()

    def size(self, dim: Dim) -> Reg:
        """An expression in the free sizes. The host works it out, and refuses one that does not fit a word."""
        if isinstance(dim, int):
            if dim > dtypes.highest(INT32):
                raise UnsupportedError(f"a kernel has a size of {dim}, and the GPU counts in 32 bits")
            return constant(dim)
        if dim not in self._sizes:
            with ir.InsertionPoint.after(self._machine.zero.value.owner):
                self._sizes[dim] = self._word(Word.OTHERS + len(self._words))
            self._words.append(dim)
        return self._sizes[dim]

    def at(self, variables: Sequence[Variable], position: Reg, scope: GpuScope | None = None) -> GpuScope:
        """A scope in which `variables` have the values of the point with this row-major `position`."""
        values = {}
        for variable in reversed(variables[1:]):
            extent = self.size(variable.extent)
            values[variable], position = position % extent, position // extent
        return (scope or self.scope).bind(values | dict.fromkeys(variables[:1], position))

    @contextmanager
    def _body(self, sizes: Sequence[str], arguments: Sequence[Dim], uses_subgroups: bool) -> Iterator[None]:
        with ir.InsertionPoint(self._entry), machine.using(self._machine):
            self._machine.zero = zero = self._word(Word.ZERO)  # The lowering relies on this being the first load.
            self._words += arguments
            self.arguments = [self._word(Word.OTHERS + number) for number in range(len(arguments))]
            buffers = {name: self.buffer(name) for name in self._places}
            # The sizes are named so that terms can be lifted. Their registers are never read.
            self.scope = GpuScope(dict.fromkeys(sizes, zero), buffers, self._report, self.size)
            x, y = gpu.Dimension.x, gpu.Dimension.y
            if uses_subgroups:
                self.subgroup_size = _as_word(gpu.subgroup_size())
                self.thread = _as_word(gpu.subgroup_id()) * self.subgroup_size + _as_word(gpu.lane_id())
            else:
                self.thread = _as_word(gpu.thread_id(x))
            in_grid = _as_word(gpu.block_id(y)) * _as_word(gpu.grid_dim(x)) + _as_word(gpu.block_id(x))
            self.group = self._word(Word.FIRST_GROUP) + in_grid
            with when(self.group < self._word(Word.END_GROUP)):
                yield
            self._has_loops = any(operation.name in ("scf.for", "scf.while") for operation in walk(self._function))
            if self._has_loops:
                self._check_that_loops_still_run()
            gpu.return_([])
        types = [argument.type for argument in self._entry.arguments]
        self._function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))

    def _word(self, number: int) -> Reg:
        return self._buffer(_Place(abi.WORDS, INT32))[number]

    def _cell(self, dtype: DType) -> str:
        return self._wide_cell if dtype.itemsize == 8 else WORD

    def _buffer(self, place: _Place) -> Buffer:
        is_packed = place.source >= 0 and place.dtype.itemsize < 4
        views = functools.partial(self._view, place)
        return Buffer(self._cells(place, self._cell(place.dtype)), place.dtype, is_packed, views)

    def _cells(self, place: _Place, cell: str) -> Cells:
        return Cells(cell, "StorageBuffer", functools.partial(self._locate, place, cell))

    def _view(self, place: _Place, cell: str) -> Cells | None:
        """It takes a binding of its own. The driver may reorder a store to it and a load from another."""
        if cell == HALF and (not self._target.has("float16") or (place.source, WORD) in self._bindings):
            return None
        if (place.source, cell) not in self._bindings:
            if self._spare_bindings <= 0:
                return None
            self._spare_bindings -= 1
        return self._cells(place, cell)

    def _locate(self, place: _Place, cell: str, writes: bool) -> tuple[ir.Value, Reg | None]:
        if (key := (place.source, cell)) not in self._bindings:
            array = f"!spirv.struct<(!spirv.rtarray<{cell}, stride={CELL_BYTES[cell]}> [0])>"
            self._bindings[key] = self._entry.add_argument(pointer_type(array, "StorageBuffer"), ir.Location.unknown())
        if writes:
            self._written.add(place.source)
        return self._bindings[key], None if place.start == 0 else self.size(place.start * (16 // CELL_BYTES[cell]))

    def _report(self, check: int, index: Reg, extent: Reg, source: int = abi.FAULTS) -> None:
        record = self._buffer(_Place(source, INT32))
        with when(record.exchange(Fault.IS_SET, 1).equals(0)):
            record[Fault.STEP], record[Fault.CHECK], record[Fault.EXTENT] = self._word(Word.STEP), check, extent
            record[Fault.INDEX] = index
            record[Fault.INDEX + 1] = index >> (32 if index.dtype == INT64 else 31)

    def _check_that_loops_still_run(self) -> None:
        """Once a thread has used up a driver's limit, every loop ends after one round, and nothing says so.

        Code for any adapter has this check, since a saved model may come to such a driver.
        """
        zero, rounds = self._machine.zero, Local(0)
        for _ in each(0, zero + 2):
            rounds.set(rounds.get() * 2 + 1)
        with when(rounds.get().differs(3)):
            self._report(abi.LOOP_LIMIT, zero, zero, abi.FAULTS if abi.FAULTS in self._written else abi.LOOP_FAULTS)


def _as_word(index: ir.Value) -> Reg:
    return Reg(arith.index_cast(mlir_type(INT32), index), INT32)
