"""What the compiler made of a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from niello.compiler import kernels, pipeline, workers
from niello.engine.plans import Planner
from niello.errors import ArgumentError
from niello.ir import dims
from niello.ir.printing import format_table
from niello.runtime.kernel import ConcreteKernel
from niello.runtime.plan import Plan, Step
from niello.runtime.target import Target
from niello.runtime.trace import trace

STAGES = ("graph", "optimized", "signature", *workers.LISTINGS)
_TIMED_RUNS = 5
_WIDEST_OPS = 72


@dataclass(frozen=True)
class ExplainedKernel:
    solver: str
    config: str
    ops: tuple[str, ...]
    output: str
    seconds: float | None


class Explanation:
    """Prints as a table with a row for each launch."""

    def __init__(self, plan: Plan, planner: Planner, target: Target | None, seconds: Sequence[float] = ()) -> None:
        self._plan, self._planner, self._target = plan, planner, target
        self.kernels = [
            ExplainedKernel(
                step.kernel.solver, step.kernel.config, step.ops, _output_type(step), seconds[k] if seconds else None
            )
            for k, step in enumerate(plan.steps)
        ]

    def ir(self, stage: str) -> str:
        """The whole graph ("graph", "optimized"), or each distinct kernel at a later stage."""
        if stage not in STAGES:
            raise ArgumentError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
        if stage in ("graph", "optimized"):
            graph = self._planner.graph({})
            return str(pipeline.optimize(graph, self._target) if stage == "optimized" and self._target else graph)
        sections: dict[object, str] = {}
        for number, step in enumerate(self._plan.steps):
            kernel = step.kernel
            if kernel not in sections:
                is_compiled = isinstance(kernel, ConcreteKernel) and stage != "signature"
                text = kernels.listing(kernel, stage) if is_compiled else kernel.signature.text  # type: ignore[arg-type]
                sections[kernel] = f"// kernel {number}: {kernel.solver} {kernel.config}\n{text or '// none'}"
        return "\n\n".join(sections.values())

    def __str__(self) -> str:
        total = sum(kernel.seconds or 0 for kernel in self.kernels)
        rows = [["#", *(["ms", "share"] if total else []), "solver", "config", "output", "fused operations"]]
        for number, kernel in enumerate(self.kernels):
            seconds = kernel.seconds or 0
            times = [f"{seconds * 1e3:.3f}", f"{seconds / total:.1%}"] if total else []
            rows.append([str(number), *times, kernel.solver, kernel.config, kernel.output, _abridged(kernel.ops)])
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


def time_steps(run: Callable[[], object], plan: Plan) -> list[float]:
    """Each step's best time over a few runs. The rounds of a loop add up, and a branch not taken costs nothing."""
    times = []
    for _ in range(_TIMED_RUNS):
        with trace() as record:
            run()
        totals: defaultdict[int, float] = defaultdict(float)
        for launch in record.launches:
            # A tuned step is a copy of the plan's, with the very same operands.
            totals[id(launch._step and launch._step.operands)] += launch.seconds
        times.append([totals[id(step.operands)] for step in plan.steps])
    return [min(column) for column in zip(*times)]


def _output_type(step: Step) -> str:
    signature = step.kernel.signature
    names: dict[dims.Atom, dims.Dim] = dict(zip(map(dims.Symbol, signature.sizes), map(dims.size, step.sizes)))
    return ", ".join(f"{x.dtype}{[dims.substitute(dim, names) for dim in x.shape]}" for x in signature.outputs)


def _abridged(ops: Sequence[str]) -> str:
    """Exporters name nodes by long paths, so the folder that a name shares with the one before is left out."""
    shown, folder = [], ""
    for name in ops:
        shown.append(name.removeprefix(folder) if name.rpartition("/")[0] + "/" == folder else name)
        folder = name.rpartition("/")[0] + "/"
    while len(shown) > 1 and len(", ".join(shown)) > _WIDEST_OPS:
        shown.pop()
    text = ", ".join(shown) + (f" and {len(ops) - len(shown)} more" if len(shown) < len(ops) else "")
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
