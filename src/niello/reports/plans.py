"""The page that draws a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from niello.reports import dataflow, pages, roofline
from niello.runtime.devices.cpu import cores, limits
from niello.runtime.plan import KernelCode, Plan

Listings = Mapping[str, str]  # The IR at each stage.


class Timing(NamedTuple):
    """What one step took in one run of its plan."""

    seconds: float
    launches: int


def draw(
    title: str,
    plan: Plan,
    graph_listings: Listings,
    kernel_listings: Mapping[KernelCode, Listings],
    timings: Sequence[Timing],
    sizes: Mapping[str, int],
    machine: str,
    threads: int | None,
) -> str:
    """There is a timing for each step, or none. With the `threads` of a CPU, steps are set against its peak."""
    steps, vertices = list(plan.steps), dataflow.vertices_of(plan, sizes)
    busy = min(threads, cores.available()) if threads else 0
    efficiencies = [
        roofline.efficiency(step, sizes, timing.seconds / max(timing.launches, 1), busy) if busy else None
        for step, timing in zip(steps, timings)
    ]
    by_solver: Counter[str] = Counter()
    for number, step in enumerate(steps):
        by_solver[step.kernel.solver] += timings[number].seconds if timings else 1  # type: ignore[assignment]
    return pages.render(
        "plan.html",
        title=title,
        machine=machine,
        threads=threads,
        peak=limits.fma_peak(busy) if any(efficiencies) else None,
        sizes=sizes,
        guards=list(map(str, plan.guards)),
        steps=steps,
        vertices=vertices,
        edges=dataflow.edges_of(vertices),
        timings=timings,
        total=sum(timing.seconds for timing in timings),
        efficiencies=efficiencies,
        by_solver=by_solver.most_common(),
        graph_listings=graph_listings,
        kernel_listings=kernel_listings,
        kernel_numbers={kernel: number for number, kernel in enumerate(kernel_listings)},
    )
