"""Einstein summation, as transposes and matrix products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from niello.errors import FormatError, ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.products import matmul
from niello.ir.composites.reductions import reduce
from niello.ir.dims import Dim
from niello.ir.primitives import Gather


@dataclass(frozen=True)
class _Labelled:
    """A tensor with a distinct label for each axis."""

    value: Value
    labels: list[str]

    def extents(self, labels: Sequence[str]) -> list[Dim]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[str]) -> Value:
        return shapes.transpose(self.value, [self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[str]) -> _Labelled:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = shapes.squeeze(reduce(self.value, scalar.ADD, axes), axes)
        return _Labelled(total, [label for label in self.labels if label in kept])


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """As in NumPy. Operands are multiplied from left to right."""
    terms, output = _parse(equation, operands)
    result, *rest = map(_diagonal, operands, terms)
    for number, operand in enumerate(rest, 1):
        result = _multiply(result, operand, {*output, *(label for later in rest[number:] for label in later.labels)})
    return result.summed_to(output).ordered(output)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. An ellipsis becomes numbers that count its axes from the right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise FormatError(f"the equation {equation!r} has {len(texts)} terms for {len(operands)} operands")

    def labels(text: str, hidden: int) -> list[str]:
        front, ellipsis, back = text.partition("...")
        if not all(letter.isascii() and letter.isalpha() for letter in front + back):
            raise FormatError(f"the equation {equation!r} may hold only letters, and one ellipsis in a term")
        return [*front, *map(str, reversed(range(hidden if ellipsis else 0))), *back]

    terms = [labels(text, x.rank - len(text) + 3) for text, x in zip(texts, operands)]
    for text, term, x in zip(texts, terms, operands):
        if len(term) != x.rank:
            raise ShapeError(f"the term {text!r} does not fit an operand of shape {list(x.shape)}")
    uses = Counter(label for term in terms for label in term)
    implied = "..." + "".join(sorted(label for label, count in uses.items() if count == 1 and label.isalpha()))
    output = labels(right if arrow else implied, sum(map(str.isdigit, uses)))
    if len(set(output)) < len(output) or not set(output) <= uses.keys():
        raise FormatError(f"the result of {equation!r} may name only axes of the operands, and each only once")
    return terms, output


def _diagonal(x: Value, term: list[str]) -> _Labelled:
    extents = dict(zip(term, x.shape))
    labels, shape = list(extents), tuple(extents.values())
    if len(labels) == x.rank:
        return _Labelled(x, labels)
    for label, extent in zip(term, x.shape):
        x.builder.require(extent, "==", extents[label], f"the axes {label!r} of {list(x.shape)} differ in size")
    return _Labelled(x.then(Gather(), *(x.builder.iota(shape, labels.index(label)) for label in term)), labels)


def _multiply(a: _Labelled, b: _Labelled, needed: Collection[str]) -> _Labelled:
    builder = a.value.builder
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    depth = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    depths = builder.broadcast_shapes(tuple(a.extents(depth)), tuple(b.extents(depth)))

    def matrices(x: _Labelled, own: list[str]) -> Value:
        spread = builder.broadcast(x.ordered(batch + own + depth), (*x.extents(batch + own), *depths))
        return shapes.reshape(spread, [*x.extents(batch), dims.product(x.extents(own)), dims.product(depths)])

    left, right = matrices(a, rows), shapes.move_axis(matrices(b, columns), len(batch), len(batch) + 1)
    product = matmul(left, right) if depth else left * right
    shape = [*product.shape[:-2], *a.extents(rows), *b.extents(columns)]
    return _Labelled(shapes.reshape(product, shape), batch + rows + columns)
