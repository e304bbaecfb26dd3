"""From generated MLIR to object code."""

from __future__ import annotations

import functools
import pickle
from typing import Any

import llvmlite.binding as llvm
from mlir import ir
from mlir.dialects.llvm import translate_module_to_llvmir
from mlir.dialects.transform import interpreter
from mlir.passmanager import PassManager

from niello.compiler.backends.backend import Unlinked
from niello.compiler.backends.cpu.kernels.frame import Generated, Routine
from niello.compiler.emit.operations import walk
from niello.errors import CompileError
from niello.runtime.devices.cpu.target import CpuTarget
from niello.runtime.plan import Binary

_BUFFERIZE = """
    one-shot-bufferize, canonicalize, cse,
    func.func(convert-linalg-to-loops, convert-vector-to-scf{full-unroll},
              expand-strided-metadata, lower-affine, canonicalize, cse),
"""
_TO_LLVM = """
    convert-scf-to-cf, convert-vector-to-llvm{vector-contract-lowering=outerproduct},
    convert-math-to-llvm, convert-math-to-libm,
    convert-func-to-llvm{use-bare-ptr-memref-call-conv}, convert-to-llvm, reconcile-unrealized-casts
"""


def binary(generated: Generated, target: CpuTarget) -> Binary | Unlinked:
    """One object for the kernel, which lacks one for each routine that it calls."""
    kernel = optimize(_to_llvm(generated.module, _TO_LLVM), target, unroll=generated.unrolls)
    own = Binary(
        (machine(target).emit_object(kernel),), generated.config, generated.items, generated.work, generated.scratch
    )
    return Unlinked(own, {repr(x): pickle.dumps(x) for x in generated.routines}) if generated.routines else own


def routine(pickled: bytes, target: CpuTarget) -> bytes:
    return bytes(machine(target).emit_object(_routine_llvm(pickle.loads(pickled), target)))


def listing(generated: Generated, target: CpuTarget, stage: str) -> str:
    routines = generated.routines
    match stage:
        case "payload":
            modules = [generated.module, *(routine.payload() for routine in routines)]
        case "schedule":
            modules = [routine.schedule() for routine in routines]
        case "scheduled":
            modules = [generated.module, *map(_scheduled, routines)]
        case _:
            modules = [optimize(_to_llvm(generated.module, _TO_LLVM), target, unroll=generated.unrolls)]
            modules += [_routine_llvm(routine, target) for routine in routines]
    return "\n".join(map(machine(target).emit_assembly if stage == "asm" else str, modules))


def _routine_llvm(routine: Routine, target: CpuTarget) -> Any:
    return optimize(_to_llvm(_scheduled(routine), _BUFFERIZE + _TO_LLVM), target)


def _scheduled(routine: Routine) -> ir.Module:
    payload, schedule = routine.payload(), routine.schedule()
    interpreter.apply_named_sequence(payload, schedule.body.operations[0], schedule)
    return payload


def _to_llvm(module: ir.Module, passes: str) -> Any:
    module.operation.verify()
    PassManager.parse(f"builtin.module({''.join(passes.split())})").run(module.operation)
    return translate(module)


def translate(module: ir.Module) -> Any:
    """From the LLVM dialect to LLVM's own IR."""
    refuse_unlowered(module)
    return llvm.parse_assembly(translate_module_to_llvmir(module.operation))


def refuse_unlowered(module: ir.Module) -> None:
    left_over: dict[str, ir.Location] = {}
    for operation in walk(module):
        if not operation.name.startswith(("llvm.", "builtin.module")):
            left_over.setdefault(operation.name, operation.location)
    if left_over:  # The translation would crash on them.
        listed = ", ".join(f"{name} at {location}" for name, location in sorted(left_over.items()))
        raise CompileError(f"these operations were not lowered: {listed}")


def optimize(module: Any, target: CpuTarget, vectorize: bool = False, unroll: bool = True) -> Any:
    cpu = machine(target)
    module.triple, module.data_layout = cpu.triple, str(cpu.target_data)
    # Vector widths and unrolling are the config's to choose.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = vectorize
    options.slp_vectorization, options.loop_unrolling = False, unroll
    passes = llvm.create_pass_builder(cpu, options)
    passes.getModulePassManager().run(module, passes)
    return module


@functools.cache
def machine(target: CpuTarget) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # LLVM's scheduler reorders the steps of an unrolled tile until it spills. The CPU does the reordering that counts.
    llvm.set_option("niello", "-enable-misched=false")
    # The baseline that a named CPU is built on would split each unaligned load of 32 bytes in two.
    tuning = ",-slow-unaligned-mem-32" if target.llvm_cpu == "x86-64-v2" else ""
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.llvm_cpu, features=target.features + tuning, opt=2, reloc="pic", codemodel="small"
    )
