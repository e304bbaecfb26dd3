"""What this machine can do at best, measured with two loops in LLVM's IR."""

from __future__ import annotations

import ctypes
import functools
import timeit
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm

from niello.ir.dtypes import Array
from niello.runtime.devices.cpu import loader, target
from niello.runtime.devices.host import aligned_bytes, memory_bytes
from niello.runtime.plan import ALIGNMENT

BEYOND_CACHES = 512 << 20  # In bytes.

_CHAINS = 12  # Enough to hide an FMA's latency on two ports.
_UNROLL = 4
_TRIES = 20
_LOOP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@functools.cache
def fma_peak(threads: int) -> float:
    """FLOP/s of independent float32 FMAs at the full vector width."""
    lanes, rounds, chains = target.host().lanes(4), 500_000, range(_CHAINS)
    vector = f"<{lanes} x float>"
    lines = [f"%x = load {vector}, ptr %p", *(f"%s{k} = load volatile {vector}, ptr %p" for k in chains)]
    lines += ["br label %round", "round: %i = phi i64 [0, %entry], [%next, %round]"]
    lines += [f"%a{k} = phi {vector} [%s{k}, %entry], [%b{k}, %round]" for k in chains]
    lines += [f"%b{k} = call {vector} @llvm.fmuladd({vector} %x, {vector} %x, {vector} %a{k})" for k in chains]
    lines += ["%next = add i64 %i, 1", "%more = icmp ult i64 %next, %rounds", "br i1 %more, label %round, label %end"]
    lines += ["end:", *(f"store volatile {vector} %b{k}, ptr %p" for k in chains)]
    return _CHAINS * lanes * 2 * _rounds_a_second(lines, threads, ALIGNMENT, rounds)


@functools.cache
def bandwidth(threads: int, footprint: int = BEYOND_CACHES) -> float:
    """Bytes a second read and written while adding one array to another, which take `footprint` bytes together."""
    width = target.host().vector_bytes
    vector, stride = f"<{width // 4} x float>", _UNROLL * width
    half = max(min(footprint, memory_bytes() // 8) // (2 * threads * stride), 1) * stride
    rounds = max((16 << 20) // half, 1)
    lines = ["%half = lshr i64 %bytes, 1", "br label %round", "round: %r = phi i64 [0, %entry], [%again, %turn]"]
    lines += ["br label %step", "step: %i = phi i64 [0, %round], [%next, %step]"]
    for k in range(_UNROLL):
        lines += [f"%i{k} = add i64 %i, {k * width}", f"%p{k} = getelementptr i8, ptr %p, i64 %i{k}"]
        lines += [f"%q{k} = getelementptr i8, ptr %p{k}, i64 %half", f"%a{k} = load {vector}, ptr %p{k}"]
        lines += [f"%b{k} = load {vector}, ptr %q{k}", f"%c{k} = fadd {vector} %a{k}, %b{k}"]
        lines += [f"store {vector} %c{k}, ptr %p{k}"]
    lines += [f"%next = add i64 %i, {stride}", "%more = icmp ult i64 %next, %half"]
    lines += ["br i1 %more, label %step, label %turn", "turn: %again = add i64 %r, 1"]
    lines += ["%repeats = icmp ult i64 %again, %rounds", "br i1 %repeats, label %round, label %end", "end:"]
    return 3 * half * _rounds_a_second(lines, threads, 2 * half, rounds)


def _rounds_a_second(body: Sequence[str], threads: int, size: int, rounds: int) -> float:
    """Of all threads together, which each run `body` on `size` bytes of zeros of its own."""
    host = target.host()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(host.triple).create_target_machine(
        cpu=host.llvm_cpu, features=host.features, reloc="pic", codemodel="small"
    )
    source = "\n".join(["define void @loop(ptr %p, i64 %bytes, i64 %rounds) { entry:", *body, "ret void }"])
    library = loader.load((machine.emit_object(llvm.parse_assembly(source)),), "loop")
    loop = _LOOP(library.address("loop"))
    memory = aligned_bytes(threads * size).reshape(threads, size)
    memory[...] = 0

    def usual_seconds(own: Array) -> float:
        call = functools.partial(loop, own.ctypes.data, size, rounds)
        # The best time could be that of a thread running alone, and the worst are those of one that lost its core.
        return sorted(timeit.repeat(call, number=1, repeat=_TRIES))[_TRIES // 4]

    with ThreadPoolExecutor(threads) as pool:
        return sum(rounds / seconds for seconds in pool.map(usual_seconds, memory))
