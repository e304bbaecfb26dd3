"""What a kernel computes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from niello.ir import dims, reference
from niello.ir.dims import Dim
from niello.ir.dtypes import Array
from niello.ir.graph import in_order
from niello.ir.node import Input, Node
from niello.ir.printing import format_nodes
from niello.locks import cached_property


@dataclass(frozen=True, eq=False, repr=False)
class Signature:
    """A fused group of nodes with its inputs and free sizes numbered, so that equal groups have equal text.

    Every buffer is dense and row-major; a packed layout shows as an `unpack` of an input. `updates` pairs each
    output that overwrites an input with that input, by position.
    """

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    sizes: tuple[str, ...]
    updates: tuple[tuple[int, int], ...] = ()

    @staticmethod
    def extract(
        inputs: Sequence[Node], outputs: Sequence[Node], updates: Sequence[tuple[int, int]] = ()
    ) -> tuple[Signature, tuple[str, ...]]:
        """The signature that computes `outputs` from `inputs`, and the graph's name for each of its sizes."""
        order = list(dict.fromkeys([*inputs, *in_order(outputs, stop=set(inputs))]))
        extents = [dim for node in order for dim in (node.shape if node in inputs else node.symbolic_sizes)]
        names = tuple(dict.fromkeys(name for dim in extents for name in sorted(dims.free(dim))))
        renaming: dict[dims.Atom, Dim] = {
            dims.Symbol(name): dims.size(f"n{number}") for number, name in enumerate(names)
        }

        def rename(dim: Dim) -> Dim:
            return dims.substitute(dim, renaming)

        new = {
            node: Node.of(Input(f"in{number}", node.dtype, tuple(map(rename, node.shape))))
            for number, node in enumerate(inputs)
        }
        for node in order[len(inputs) :]:
            new[node] = node.with_inputs([new[operand] for operand in node.inputs]).map_sizes(rename)
        sizes = tuple(map(str, renaming.values()))
        return Signature(tuple(new[x] for x in inputs), tuple(new[x] for x in outputs), sizes, tuple(updates)), names

    @cached_property
    def nodes(self) -> list[Node]:
        return in_order([*self.inputs, *self.outputs])

    @cached_property
    def checks(self) -> list[Node]:
        """The nodes that can meet an index out of range. A kernel reports one by its position here."""
        return [node for node in self.nodes if node.op.checks_indices]

    @cached_property
    def text(self) -> str:
        lines, names = format_nodes(self.nodes)
        overwritten = {output: f" in place of {names[self.inputs[source]]}" for output, source in self.updates}
        results = [names[node] + overwritten.get(number, "") for number, node in enumerate(self.outputs)]
        return "\n".join([*lines, f"return {', '.join(results)}"])

    def evaluate(self, sizes: Sequence[int], inputs: Sequence[Array]) -> list[Array]:
        """The outputs by the NumPy reference."""
        return reference.evaluate(self.outputs, dict(zip(self.inputs, inputs)), dict(zip(self.sizes, sizes)))

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self.text == other.text
