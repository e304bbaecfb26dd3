"""What the machine can do at best."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

from niello.runtime import target

_CHAINS = 12


def fma_peak(threads: int) -> float:
    """FLOP/s of independent float32 FMAs at the full vector width."""
    host, rounds = target.host(), 10_000_000
    lanes = host.lanes(4)
    vector = f"<{lanes} x float>"
    chains = range(_CHAINS)
    lines = [f"define void @spin(ptr %p) {{ entry: %x = load {vector}, ptr %p, align 4"]
    lines += [f"%s{k} = load volatile {vector}, ptr %p, align 4" for k in chains]
    lines += ["br label %loop", "loop: %i = phi i64 [0, %entry], [%next, %loop]"]
    lines += [f"%a{k} = phi {vector} [%s{k}, %entry], [%b{k}, %loop]" for k in chains]
    lines += [f"%b{k} = call {vector} @llvm.fma({vector} %x, {vector} %x, {vector} %a{k})" for k in chains]
    lines += ["%next = add i64 %i, 1", f"%more = icmp ult i64 %next, {rounds}", "br i1 %more, label %loop, label %end"]
    lines += ["end:", *(f"store volatile {vector} %b{k}, ptr %p, align 4" for k in chains), "ret void }"]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(host.triple).create_target_machine(cpu=host.llvm_cpu, features=host.features)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    zeros = np.zeros(lanes, np.float32)
    return threads * rounds * _CHAINS * lanes * 2 / _best_seconds([lambda: spin(zeros.ctypes.data)] * threads)


def bandwidth(threads: int) -> float:
    """Bytes a second read and written while adding arrays far larger than any cache."""
    arrays = np.ones((threads, 2, 2**25), np.float32)
    seconds = _best_seconds([lambda a=a, b=b: np.add(a, b, out=a) for a, b in arrays])
    return 1.5 * arrays.nbytes / seconds


def _best_seconds(calls) -> float:
    times = []
    with ThreadPoolExecutor(len(calls)) as pool:
        for _ in range(9):
            start = time.perf_counter()
            list(pool.map(lambda call: call(), calls))
            times.append(time.perf_counter() - start)
    return min(times)
