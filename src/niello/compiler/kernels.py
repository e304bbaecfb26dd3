"""Gets kernels for signatures, from the cache or from the workers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from niello import settings
from niello.compiler import backends, workers
from niello.compiler.backends.backend import Unlinked
from niello.compiler.backends.solver import PerformanceConfig, Solution, Solver
from niello.errors import CompileError, UnsupportedError
from niello.ir.signature import Signature
from niello.runtime import progress, trace
from niello.runtime.kernel import Kernel
from niello.runtime.plan import Code, KernelCode
from niello.runtime.storage import cache
from niello.runtime.target import Target


class Choice(NamedTuple):
    signature: Signature
    solver: Solver
    config: PerformanceConfig


def default_kernels(signatures: Sequence[Signature], target: Target) -> list[Kernel]:
    """For each signature, the kernel of the first solver that applies, with its default config."""
    backend, choices, built = backends.serving(target), {}, {}
    for signature in dict.fromkeys(signatures):
        if applicable := backend.applicable(signature, target):
            choices[signature] = Choice(signature, applicable[0], applicable[0].default_config(signature, target))
        elif other := backend.delegate(signature):
            (built[signature],) = default_kernels([signature], other)
        else:
            raise UnsupportedError(f"the {target.device} device has no kernel for this:\n{signature}")
    built |= zip(choices, build(list(choices.values()), target))
    return [built[signature] for signature in signatures]


def all_kernels(signature: Signature, target: Target | None) -> list[Kernel]:
    """A kernel from every solver that applies, and last the reference."""
    if target is None:
        return [Kernel(signature)]
    applicable = backends.serving(target).applicable(signature, target)
    choices = [Choice(signature, solver, solver.default_config(signature, target)) for solver in applicable]
    return [*build(choices, target), Kernel(signature)]


def build(choices: Sequence[Choice], target: Target) -> list[Kernel]:
    solutions = [solver.get_solution(signature, target, config) for signature, solver, config in choices]
    if (backend := backends.serving(target)).launcher:
        solutions.insert(0, Solution(backend.launcher, None, target, {}))  # First, as it is among the slowest.
    binaries = _perform([workers.Task(solution, backend.codegen) for solution in solutions], "Compiling kernels")
    launcher = binaries.pop(0).code if backend.launcher else ()
    return [
        Kernel(signature, solver.name, binary.config, target, binary, launcher)
        for (signature, solver, _), binary in zip(choices, binaries)
    ]


def launcher_for(target: Target) -> Code:
    """For a table that must run before it has any kernel."""
    backend = backends.serving(target)
    assert backend.launcher
    (binary,) = _perform(
        [workers.Task(Solution(backend.launcher, None, target, {}), backend.codegen)], "Compiling kernels"
    )
    code: Code = binary.code
    return code


def try_to_build(choices: Sequence[Choice], target: Target) -> list[Kernel | None]:
    """None for each that fails to compile."""
    try:
        return list(build(choices, target))
    except (CompileError, UnsupportedError) as error:
        if len(choices) > 1:
            return [kernel for choice in choices for kernel in try_to_build([choice], target)]
        settings.debug(1, error)
        return [None] * len(choices)


def listings(wanted: Sequence[tuple[KernelCode, str]]) -> list[str]:
    """Each kernel's IR at a stage of code generation."""
    return _perform([_listing_task(kernel, stage) for kernel, stage in wanted], "Listing kernels")


def _listing_task(kernel: KernelCode, stage: str) -> workers.Task:
    signature, target = kernel.signature, kernel.target
    assert target
    backend = backends.serving(target)
    solver = backend.solver(kernel.solver)
    config = solver.parse_config(kernel.config) if kernel.config else solver.default_config(signature, target)
    return workers.Task(solver.get_solution(signature, target, config), backend.codegen, stage)


def _perform(tasks: Sequence[workers.Task], activity: str) -> list[Any]:
    keys = [cache.key(task) for task in tasks]
    found = _results(dict(zip(keys, tasks)), activity)
    unlinked = {key: task for key, task in zip(keys, tasks) if isinstance(found[key], Unlinked)}
    needs = {
        key: {
            cache.key(name, task.solution.target): replace(task, routine=x) for name, x in found[key].routines.items()
        }
        for key, task in unlinked.items()
    }
    code = _results({name: task for own in needs.values() for name, task in own.items()}, "Compiling tiles")
    for key, own in needs.items():
        found[key] = replace(found[key].binary, code=(*found[key].binary.code, *map(code.get, own)))
        cache.store("kernels", key, found[key])
    return [found[key] for key in keys]


def _results(tasks: Mapping[str, workers.Task], activity: str) -> dict[str, Any]:
    found = {key: cache.load("kernels", key) for key in tasks}
    missing = {key: task for key, task in tasks.items() if found[key] is None}
    if not missing:
        return found
    with progress.reporting(activity) as report:
        report(0, len(missing))
        for done, ((key, task), result) in enumerate(zip(missing.items(), workers.run(list(missing.values()))), 1):
            found[key] = result
            if not isinstance(result, Unlinked):
                cache.store("kernels", key, result)
            if not task.listing and not task.routine:
                trace.note_compiled(task.solution.signature is not None)
                config = (result.binary if isinstance(result, Unlinked) else result).config
                settings.debug(1, f"compiled {task.solution.generator} {config}")
            report(done, len(missing))
    return found
