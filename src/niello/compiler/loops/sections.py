"""An output that can be computed from a few columns of its products at a time, so that they never reach memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from niello.compiler.loops import nest
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims, terms
from niello.ir.dims import Dim, Variable
from niello.ir.graph import in_order
from niello.ir.narrow import PANEL
from niello.ir.node import Node
from niello.ir.signature import Signature
from niello.ir.terms import Load, Term

_WIDEST = 512  # In columns.


@dataclass(frozen=True)
class Section:
    """The products have one shape. `body` loads the k-th from the buffer "sums{k}", as if all of it were there.

    The `outer` variables are the digits of an offset in a product, each with its weight. With them fixed, the `inner`
    loops read only `span` elements from that offset on. If the last of them has the weight 1, it walks the span itself.
    """

    products: Sequence[Node]
    outer: dict[Variable, Dim]
    inner: Sequence[Variable]
    span: int
    body: Sequence[Term]

    @property
    def width(self) -> int:
        """The fewest columns that are both whole panels and whole spans."""
        return math.lcm(self.span, PANEL)


def find_all(signature: Signature) -> list[Section]:
    """One for each output of a kernel that fusion has put together from sections."""
    found = []
    for number, output in enumerate(signature.outputs):
        section = find(signature, number, [node for node in in_order([output]) if node.op.has_sections])
        assert section is not None
        found.append(section)
    return found


def find(signature: Signature, number: int, products: Sequence[Node]) -> Section | None:
    lowering, names = Lowering(signature), [f"sums{k}" for k in range(len(products))]
    lowering.buffers |= zip(products, names)
    lowered = nest.of_outputs(lowering, [number])
    offsets = {x.offset for x in terms.walk(*lowered.body) if isinstance(x, Load) and x.buffer in names}
    if lowered.ordered or not offsets:
        return None
    outer, left = _digits(lowered.loops, offsets, products[0].size)
    inner, columns = [x for x in lowered.loops if x not in outer], products[0].shape[1]
    start = sum(variable * weight for variable, weight in outer.items())
    if left == 1 and outer and not inner and offsets == {start}:
        last = next(reversed(outer))
        if last.extent % columns == 0 or last.extent % PANEL == 0:
            return Section(products, outer, (), PANEL, lowered.body)
        start, left, inner = start - last, last.extent, [last]
        del outer[last]
    if not isinstance(left, int) or not left or columns % left != 0 or math.lcm(left, PANEL) > _WIDEST:
        return None
    is_within = all(dims.at_most(start, offset) and dims.at_most(offset - start, left - 1) for offset in offsets)
    return Section(products, outer, inner, left, lowered.body) if is_within else None


def _digits(loops: Sequence[Variable], offsets: set[Dim], size: Dim) -> tuple[dict[Variable, Dim], Dim]:
    """The loops that cut `size` into ever smaller equal runs, with their strides, and the last run's length."""
    steps = {variable: {dims.stride(offset, variable) for offset in offsets} for variable in loops}
    agreed = {variable: step for variable, (step, *others) in steps.items() if step is not None and not others}
    digits: dict[Variable, Dim] = {}
    while variable := next((x for x, step in agreed.items() if step * x.extent == size), None):
        digits[variable] = size = agreed.pop(variable)
    return digits, size
