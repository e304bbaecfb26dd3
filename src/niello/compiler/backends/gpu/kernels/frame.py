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

from niello.compiler.backends.gpu.kernels.arithmetic import Gpu
from niello.compiler.backends.gpu.kernels.memory import Buffer, cell, pointer_type
from niello.compiler.emit import machine
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.operations import walk
from niello.compiler.emit.registers import SCALAR, Reg, constant, mlir_type
from niello.errors import UnsupportedError
from niello.ir import dims, dtypes
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import INT32, INT64, DType
from niello.ir.primitives import Reduce, Reshape, Sizes
from niello.ir.signature import Signature
from niello.runtime.devices.gpu import abi
from niello.runtime.devices.gpu.abi import Dispatch, Fault, Word
from niello.runtime.devices.gpu.target import GpuTarget

THREADS = 128  # In a workgroup whose threads have nothing to do with each other.
# Besides its operands, a shader may bind its words, the fault record, and the temporaries of either width.
_OWN_BINDINGS = 4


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
    start: Dim = 0


class Kernel:
    def __init__(self, signature: Signature, target: GpuTarget) -> None:
        self.signature, self.target = signature, target
        self._modules: list[ir.Module] = []
        self._dispatches: list[Dispatch] = []
        self._scratch: Dim = 0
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
        for name in surplus:
            self._places[f"own {name}"] = self._places[name]
            self.temporary(name, self._places[name].dtype, sizes[name])
            if name.startswith("in"):
                self._copy(f"own {name}", name, sizes[name])
        self._copied_out = {name: sizes[name] for name in surplus if name.startswith("out")}

    def temporary(self, name: str, dtype: DType, count: Dim) -> None:
        """Declare a buffer that lasts for one run of the kernel. It starts with any contents."""
        size = cell(dtype).itemsize
        self._places[name] = _Place(abi.SCRATCH, dtype, self._scratch // size)
        self._scratch += 8 * dims.ceil_div(count, 8 // size) * self._condition

    @contextmanager
    def dispatch(self, groups: Dim, threads: int, arguments: Sequence[Dim] = ()) -> Iterator[Shader]:
        """Open a shader that `groups` workgroups run. There may be any number of them, or none."""
        if threads > self.target.threads:
            raise UnsupportedError(f"{self.target.name} has at most {self.target.threads} threads in a workgroup")
        shader = Shader(self.target, self._places, threads)
        with shader._body(self.signature.sizes, arguments):
            for count in _counts(self.signature):
                shader.size(count)  # Only to have it checked.
            yield shader
        if len(shader._bindings) > self.target.bindings:
            raise UnsupportedError(
                f"a kernel needs {len(shader._bindings)} buffers, and {self.target.name} binds {self.target.bindings}"
            )
        bindings = tuple((source, writes) for (source, _), (_, writes) in shader._bindings.items())
        self._dispatches.append(Dispatch(len(self._modules), groups * self._condition, tuple(shader._words), bindings))
        self._modules.append(shader._module)

    @contextmanager
    def over(self, variables: Sequence[Variable], arguments: Sequence[Dim] = ()) -> Iterator[Shader]:
        """Open a shader with a thread for each value of `variables`, which its scope knows. It can have no barrier."""
        count = dims.product(variable.extent for variable in variables)
        with self.dispatch(dims.ceil_div(count, THREADS), THREADS, arguments) as shader:
            shader.position = shader.group * THREADS + shader.thread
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
        return Shaders(self._modules, tuple(self._dispatches), str(config), self._scratch)

    def _copy(self, source: str, destination: str, count: Dim) -> None:
        with self.over([Variable("element", count)]) as shader:
            shader.buffer(destination)[shader.position] = shader.buffer(source)[shader.position]


class Shader:
    """A shader that is being written. It binds only the buffers that it uses."""

    scope: Scope
    arguments: list[Reg]
    group: Reg  # The workgroup's number.
    thread: Reg  # The thread's number in its workgroup.
    position: Reg  # Under `Kernel.over`, the thread's number among all.

    def __init__(self, target: GpuTarget, places: dict[str, _Place], threads: int) -> None:
        self.threads, self._target, self._places = threads, target, places
        self._bindings: dict[tuple[int, DType], tuple[ir.Value, bool]] = {}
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
        self._machine = Gpu(self._entry)

    def buffer(self, name: str) -> Buffer:
        return self._buffer(self._places[name])

    def shared(self, dtype: DType, count: int) -> Buffer:
        """A new array in workgroup memory."""
        name = f"shared{self._shared_bytes}"
        self._shared_bytes += count * cell(dtype).itemsize
        if self._shared_bytes > self._target.shared_bytes:
            raise UnsupportedError(f"{self._target.name} has only {self._target.shared_bytes} bytes for a workgroup")
        array = pointer_type(f"!spirv.array<{count} x {mlir_type(cell(dtype))}>", "Workgroup")
        with ir.InsertionPoint.at_block_begin(self._globals):
            spirv.GlobalVariable(array, name)
        return Buffer(lambda _: (spirv.mlir_addressof(array, name), None), dtype, "Workgroup")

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

    def at(self, variables: Sequence[Variable], position: Reg, scope: Scope | None = None) -> Scope:
        """A scope in which `variables` have the values of the point with this row-major `position`."""
        values = {}
        for variable in reversed(variables[1:]):
            extent = self.size(variable.extent)
            values[variable], position = position % extent, position // extent
        return (scope or self.scope).bind(values | dict.fromkeys(variables[:1], position))

    @contextmanager
    def _body(self, sizes: Sequence[str], arguments: Sequence[Dim]) -> Iterator[None]:
        with ir.InsertionPoint(self._entry), machine.using(self._machine):
            self._machine.zero = self._word(Word.ZERO)  # The lowering relies on this being the first load.
            self._words += arguments
            self.arguments = [self._word(Word.OTHERS + number) for number in range(len(arguments))]
            buffers = {name: self.buffer(name) for name in self._places}
            self.scope = _Scope(self, sizes, buffers)
            x, y = gpu.Dimension.x, gpu.Dimension.y
            self.thread = _as_word(gpu.thread_id(x))
            self.group = _as_word(gpu.block_id(y)) * _as_word(gpu.grid_dim(x)) + _as_word(gpu.block_id(x))
            with when(self.group < self._word(Word.GROUPS)):
                yield
            if self._target.loop_limit and _has_loops(self._function):
                self._check_that_loops_still_run()
            gpu.return_([])
        types = [argument.type for argument in self._entry.arguments]
        self._function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))

    def _word(self, number: int) -> Reg:
        return self._buffer(_Place(abi.WORDS, INT32))[number]

    def _buffer(self, place: _Place) -> Buffer:
        return Buffer(functools.partial(self._locate, place), place.dtype)

    def _locate(self, place: _Place, writes: bool) -> tuple[ir.Value, Reg | None]:
        key = place.source, (element := cell(place.dtype))
        if key not in self._bindings:
            array = f"!spirv.struct<(!spirv.rtarray<{mlir_type(element)}, stride={element.itemsize}> [0])>"
            argument = self._entry.add_argument(pointer_type(array, "StorageBuffer"), ir.Location.unknown())
            # The scratch buffer may be bound twice, and then both must allow writing.
            self._bindings[key] = argument, place.source == abi.SCRATCH
        variable, is_written = self._bindings[key]
        self._bindings[key] = variable, is_written or writes
        return variable, None if place.start == 0 else self.size(place.start)

    def _report(self, check: int, index: Reg, extent: Reg) -> None:
        record = self._buffer(_Place(abi.FAULTS, INT32))
        with when(record.exchange(Fault.IS_SET, 1).equals(0)):
            record[Fault.STEP], record[Fault.CHECK], record[Fault.EXTENT] = self._word(Word.STEP), check, extent
            record[Fault.INDEX] = index
            record[Fault.INDEX + 1] = index >> (32 if index.dtype == INT64 else 31)

    def _check_that_loops_still_run(self) -> None:
        """Once a thread has used up the driver's limit, every loop ends after one round, and nothing says so."""
        zero, rounds = self._machine.zero, Local(0)
        for _ in each(0, zero + 2):
            rounds.set(rounds.get() * 2 + 1)
        with when(rounds.get().differs(3)):
            self._report(abi.LOOP_LIMIT, zero, zero)


class _Scope(Scope):
    """It leaves arithmetic on the sizes to the host. A size that is only ever clamped may then be of any magnitude."""

    def __init__(self, shader: Shader, sizes: Sequence[str], buffers: dict[str, Buffer]) -> None:
        # The sizes are named so that terms can be lifted. Their registers are never read.
        super().__init__(dict.fromkeys(sizes, shader._machine.zero), buffers, shader._report, SCALAR)
        self._shader, self._sizes = shader, frozenset(sizes)

    def index(self, dim: Dim, first_lane: bool = False) -> Reg:
        is_of_sizes = not isinstance(dim, int) and dim.free <= self._sizes
        return self._shader.size(dim) if is_of_sizes else super().index(dim)

    def _atom(self, atom: dims.Atom, first_lane: bool) -> Reg:
        if atom.free <= self._sizes:
            return self._shader.size(dims.Expr({(atom,): 1}))
        return super()._atom(atom, first_lane)


def _counts(signature: Signature) -> Iterator[Dim]:
    """What index arithmetic may count up to, even in a tensor that never reaches memory."""
    for node in signature.nodes:
        match node.op:
            case Reshape():
                yield node.size
            case Reduce(_, axes):
                yield dims.product(node.inputs[0].shape[axis] for axis in axes)
            case Sizes(values):
                yield from (value for value in values if not isinstance(value, int))


def _as_word(index: ir.Value) -> Reg:
    return Reg(arith.index_cast(mlir_type(INT32), index), INT32)


def _has_loops(function: gpu.GPUFuncOp) -> bool:
    return any(operation.name in ("scf.for", "scf.while") for operation in walk(function))
