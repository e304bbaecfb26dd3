"""Gets kernels for signatures, from the cache or from the workers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from niello import settings
from niello.compiler import solvers, workers
from niello.compiler.solvers.base import PerformanceConfig, Solution, Solver
from niello.errors import CompileError
from niello.ir.signature import Signature
from niello.runtime import cache, progress, trace
from niello.runtime.kernel import Binary, ConcreteKernel, Kernel, ReferenceKernel
from niello.runtime.target import Target


class Choice(NamedTuple):
    signature: Signature
    solver: Solver
    config: PerformanceConfig


def default_kernels(signatures: Sequence[Signature], target: Target) -> list[Kernel]:
    """For each signature, the kernel of the first solver that applies, with its default config."""
    choices = {}
    for signature in dict.fromkeys(signatures):
        solver = solvers.applicable(signature, target)[0]
        choices[signature] = Choice(signature, solver, solver.default_config(signature, target))
    built = dict(zip(choices, build(list(choices.values()), target)))
    return [built[signature] for signature in signatures]


def all_kernels(signature: Signature, target: Target | None) -> list[Kernel]:
    """A kernel from every solver that applies, and last the reference."""
    if target is None:
        return [ReferenceKernel(signature)]
    applicable = solvers.applicable(signature, target)
    choices = [Choice(signature, solver, solver.default_config(signature, target)) for solver in applicable]
    return [*build(choices, target), ReferenceKernel(signature)]


def build(choices: Sequence[Choice], target: Target) -> list[ConcreteKernel]:
    solutions = [solver.get_solution(signature, target, config) for signature, solver, config in choices]
    launcher = Solution("niello.compiler.codegen.launcher:generate", None, target, {})
    *binaries, launcher_binary = _binaries([*solutions, launcher])
    return [
        ConcreteKernel(signature, solver.name, binary.config, target, binary, launcher_binary.code)
        for (signature, solver, _), binary in zip(choices, binaries)
    ]


def try_to_build(choices: Sequence[Choice], target: Target) -> list[ConcreteKernel | None]:
    """None for each that fails to compile."""
    try:
        return list(build(choices, target))
    except CompileError as error:
        if len(choices) > 1:  # Those before the failure are in the cache by now.
            return [kernel for choice in choices for kernel in try_to_build([choice], target)]
        settings.debug(1, error)
        return [None] * len(choices)


def listing(kernel: ConcreteKernel, stage: str) -> str:
    """The kernel's IR at one stage of code generation."""
    solver = solvers.named(kernel.solver)
    config = (
        solver.parse_config(kernel.config) if kernel.config else solver.default_config(kernel.signature, kernel.target)
    )
    (text,) = workers.run([workers.Task(solver.get_solution(kernel.signature, kernel.target, config), stage)])
    return str(text)


def _binaries(solutions: Sequence[Solution]) -> list[Binary]:
    keys = [cache.key(solution) for solution in solutions]
    found = {key: cache.load("kernels", key) for key in keys}
    missing = {key: solution for key, solution in zip(keys, solutions) if found[key] is None}
    if missing:
        report = progress.reporter("Compiling kernels")
        report(0, len(missing))
        built = workers.run([workers.Task(solution) for solution in missing.values()])
        for done, ((key, solution), binary) in enumerate(zip(missing.items(), built), 1):
            found[key] = binary
            cache.store("kernels", key, binary)
            trace.note_compiled(solution.signature is not None)
            settings.debug(1, f"compiled {solution.generator} {binary.config}")
            report(done, len(missing))
        cache.trim()
    return [binary for key in keys if (binary := found[key]) is not None]
