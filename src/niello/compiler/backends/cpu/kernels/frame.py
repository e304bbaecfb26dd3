"""What every CPU kernel has in common: its entry point, its scratch memory, and the report of what was built."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from mlir import ir

from niello.compiler.emit import control
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import BYTE, Pointer
from niello.compiler.emit.registers import Reg
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import DType
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.abi import Common, Scratch
from niello.runtime.plan import ALIGNMENT


class Routine(Protocol):
    """A function that kernels call: a payload with its schedule. Equal routines are compiled once."""

    def __hash__(self) -> int: ...

    def payload(self) -> ir.Module: ...

    def schedule(self) -> ir.Module: ...


@dataclass(frozen=True)
class Generated:
    """`module` has the entry points, and may call `routines`."""

    module: ir.Module
    config: str = ""
    items: Dim = 0
    work: Dim = 0
    scratch: Dim = 0
    routines: Sequence[Routine] = ()
    has_short_steps: bool = True

    @property
    def unrolls(self) -> bool:
        """Unrolling is a third of LLVM's time. It gains nothing around a routine, nor in a loop of whole vectors."""
        return self.has_short_steps and not self.routines


@dataclass(frozen=True)
class Frame:
    module: ir.Module
    scope: Scope
    begin: Reg
    end: Reg
    head: Pointer  # Of the thread's scratch memory.
    scratch: Mapping[str, Pointer]
    scratch_bytes: Dim
    arguments: Pointer

    @property
    def team(self) -> Pointer:
        return Pointer.at(self.head[Scratch.TEAM])

    @property
    def partials(self) -> Pointer:
        """The words that all threads share, in which work items leave what `after_all` combines."""
        return Pointer.at(self.head[Scratch.COMMON]) + Common.PARTIALS

    @contextmanager
    def after_all(self, done: Reg, items: Reg) -> Iterator[None]:
        """Count so many more items as done. The body runs on the thread that completes them all."""
        counter = Pointer.at(self.head[Scratch.COMMON]) + Common.ITEMS_DONE
        with control.when((counter.fetch_add(done) + done).equals(items)):
            counter[0] = 0
            yield


@contextmanager
def kernel(signature: Signature, scratch: Mapping[str, tuple[DType, Dim]], width: int) -> Iterator[Frame]:
    """Open a kernel's body. `scratch` gives the type and length of each buffer that a thread needs for itself."""
    module = ir.Module.create()
    parameters: list[control.Parameter] = ["pointer", "word", "word", "pointer"]
    with ir.InsertionPoint(module.body), control.function("kernel", parameters) as (arguments, begin, end, head):
        named = [(f"in{k}", x) for k, x in enumerate(signature.inputs)]
        named += [(f"out{k}", x) for k, x in enumerate(signature.outputs)]
        buffers = {name: Pointer.at(arguments[k], node.dtype) for k, (name, node) in enumerate(named)}
        sizes = {name: arguments[k] for k, name in enumerate(signature.sizes, len(named))}
        scope = Scope(sizes, buffers, functools.partial(report, head), width)
        payload, own = (head + Scratch.PAYLOAD).cast(BYTE), {}
        used: Dim = 0
        for name, (dtype, count) in scratch.items():
            own[name] = (payload + scope.index(used)).cast(dtype)
            used += dims.round_up(count * dtype.itemsize, ALIGNMENT)
        yield Frame(module, scope.bind(**own), begin, end, head, own, used, arguments)


def report(head: Pointer, check: int, index: Reg, extent: Reg) -> None:
    head[Scratch.FAULT_CHECK] = check + 1
    head[Scratch.FAULT_INDEX] = index
    head[Scratch.FAULT_EXTENT] = extent
