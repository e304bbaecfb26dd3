"""What the compiler made of a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from niello.compiler import kernels, pipeline, workers
from niello.engine.model.plans import Planner
from niello.errors import ArgumentError, FormatError
from niello.ir.printing import format_table
from niello.reports import dataflow, pages, plans
from niello.reports.plans import Listings, Timing
from niello.runtime.devices import Device
from niello.runtime.plan import KernelCode, Plan
from niello.runtime.trace import Launch, Record, recording

_GRAPH_STAGES = ("graph", "optimized")
_KERNEL_STAGES = ("signature", *workers.LISTINGS)
STAGES = (*_GRAPH_STAGES, *_KERNEL_STAGES)
_TIMED_RUNS = 5


@dataclass(frozen=True)
class ExplainedKernel:
    solver: str
    config: str
    ops: tuple[str, ...]
    output: str
    seconds: float | None


class Explanation(pages.Page):
    """Prints as a table with a row for each launch, and draws as a graph."""

    title = "Fused graph"

    def __init__(
        self,
        plan: Plan,
        planner: Planner,
        device: Device,
        timings: Sequence[Timing] = (),
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        self._plan, self._planner, self._device, self._target = plan, planner, device, device.target
        self._timings, self._sizes = timings, sizes or {}
        self._inputs = planner.files
        self.kernels = [
            ExplainedKernel(
                step.kernel.solver,
                step.kernel.config,
                step.ops,
                ", ".join(dataflow.types_of(step.kernel.signature.outputs, step, {})),
                timings[k].seconds if timings else None,
            )
            for k, step in enumerate(plan.steps)
        ]

    def ir(self, stage: str) -> str:
        """The whole graph ("graph", "optimized"), or each distinct kernel at a later stage."""
        if stage not in STAGES:
            raise ArgumentError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
        if stage in _GRAPH_STAGES:
            return self._graph_listings([stage])[stage]
        launched = [step.kernel for step in self._plan.steps]
        return "\n\n".join(
            f"// kernel {launched.index(kernel)}: {kernel.solver} {kernel.config}\n{texts.get(stage, '// none')}"
            for kernel, texts in self._kernel_listings([stage]).items()
        )

    def html(self) -> str:
        try:
            graphs = self._graph_listings(_GRAPH_STAGES)
        except FormatError as error:  # The model's file has changed, which leaves the plan no less worth seeing.
            graphs = {"graph": str(error)}
        machine = self._target.name if self._target else "reference"
        listings, threads = self._kernel_listings(_KERNEL_STAGES), getattr(self._device, "threads", None)
        return plans.draw(self.title, self._plan, graphs, listings, self._timings, self._sizes, machine, threads)

    def __str__(self) -> str:
        total = sum(kernel.seconds or 0 for kernel in self.kernels)
        rows = [["#", *(["ms", "share"] if total else []), "solver", "config", "output", "fused operations"]]
        for number, kernel in enumerate(self.kernels):
            seconds = kernel.seconds or 0
            times = [f"{seconds * 1e3:.3f}", f"{seconds / total:.1%}"] if total else []
            rows.append([str(number), *times, kernel.solver, kernel.config, kernel.output, pages.abridged(kernel.ops)])
        lines = [format_table(rows)]
        distinct = len({step.kernel for step in self._plan.steps})
        where = f" for {self._target.name}" if self._target else ""
        lines.append(
            f"{len(self.kernels)} launches of {distinct} kernels{where}" + f", {total * 1e3:.3f} ms" * bool(total)
        )
        if self._plan.guards:
            lines.append(f"guards: {'; '.join(map(str, self._plan.guards))}")
        return "\n".join(lines)

    __repr__ = __str__

    def _graph_listings(self, stages: Sequence[str]) -> Listings:
        graph, target = self._planner.graph({}), self._target
        return {x: str(pipeline.optimize(graph, target) if x == "optimized" and target else graph) for x in stages}

    def _kernel_listings(self, stages: Sequence[str]) -> dict[KernelCode, dict[str, str]]:
        """`stages` is one stage, or starts with "signature". A kernel with no code shows its signature instead."""
        found: dict[KernelCode, dict[str, str]] = {step.kernel: {} for step in self._plan.steps}
        wanted = []
        for kernel, texts in found.items():
            compiled = [(kernel, x) for x in stages if x != "signature"] if kernel.target else []
            if len(compiled) < len(stages):
                texts[stages[0]] = kernel.signature.text
            wanted += compiled
        for (kernel, stage), text in zip(wanted, kernels.listings(wanted)):
            if text:
                found[kernel][stage] = text
        return found


def time_steps(run: Callable[[], object], plan: Plan) -> list[Timing]:
    """Each step's best time over a few runs. The rounds of a loop add up, and a branch not taken costs nothing."""
    runs = []
    for _ in range(_TIMED_RUNS):
        with recording(Record()) as record:
            run()
        launches: defaultdict[int, list[Launch]] = defaultdict(list)
        for launch in record.launches:
            # A tuned step is a copy of the plan's, with the very same operands.
            launches[id(launch._step and launch._step.operands)].append(launch)
        by_step = (launches[id(step.operands)] for step in plan.steps)
        runs.append([Timing(sum(x.seconds for x in own), sum(x.runs for x in own)) for own in by_step])
    return [min(column) for column in zip(*runs)]
