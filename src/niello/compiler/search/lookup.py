"""Turns the perf-db's entries for a plan into kernels."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from niello.compiler import backends, kernels
from niello.compiler.search.perfdb import Entry, PerfDb, matching, parse_bucket
from niello.errors import PerfDbError
from niello.runtime.plan import Plan, Tuned
from niello.runtime.target import Target


def entries_of(plans: Sequence[Plan], target: Target) -> tuple[Entry, ...]:
    """The entries that would give these plans their tuned kernels again."""
    database = PerfDb(target=target)
    return tuple(database.entry_of(tuned) for plan in plans for tuned in plan.tuned)


def stored_entries(target: Target, saved: Sequence[Sequence[str]] = ()) -> list[Entry]:
    """The `saved` ones, and then the perf-db's. No trouble with that stops anything from running."""
    try:
        return PerfDb(target=target).entries(map(Entry._make, saved))
    except PerfDbError as error:
        warnings.warn(f"running untuned: {error}", stacklevel=2)
        return []


def tuned_kernels(plan: Plan, target: Target, entries: Sequence[Entry]) -> tuple[Tuned, ...]:
    """What cannot be used is skipped with a warning."""
    database, choices = PerfDb(target=target), {}
    by_name = {solver.name: solver for solver in backends.serving(target).solvers}
    for signature, entry in matching({step.kernel.signature for step in plan.steps}, entries):
        if (config := database.validated(entry, signature, by_name.values())) is not None:
            choices[signature, parse_bucket(entry.bucket)] = kernels.Choice(signature, by_name[entry.solver], config)
    tuned = []
    for ((_, bucket), choice), kernel in zip(choices.items(), kernels.try_to_build(list(choices.values()), target)):
        if kernel:
            tuned.append(Tuned(bucket, kernel))
        else:
            warnings.warn(f"skipping {choice.solver.name} {choice.config}, which no longer compiles", stacklevel=2)
    return tuple(tuned)
