"""A sweep as terms: what is done at each index, whichever loop or device visits it."""

from __future__ import annotations

from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.nest import is_dense_nest, is_nest
from niello.ir import terms
from niello.ir.dims import Variable
from niello.ir.node import Node
from niello.ir.primitives import MaskedProduct, Overwrite, Part, Reduce, RowReduce, Sweep, Total
from niello.ir.primitives.traversals import Segment, whole
from niello.ir.signature import Signature
from niello.ir.terms import Bisect, Load, Lookup, Store


def sweep_kind(signature: Signature) -> str | None:
    ops = [node.op for node in signature.nodes]
    root = whole(signature.outputs[0]).op
    if isinstance(root, MaskedProduct):
        return "mxm_pull_dots" if root.by_dots else "mxm_push_rows"
    is_other = root.starts_kernel and not isinstance(root, Sweep)
    if is_other or is_dense_nest(signature):
        return None
    if is_nest(signature) and (signature.outputs[0].rank != 1 or any(isinstance(op, Reduce) for op in ops)):
        return None
    if any(isinstance(op, RowReduce) for op in ops):
        return "pull"
    is_listed = any(isinstance(node.op, Sweep) and node.op.listing(node) for node in signature.nodes)
    return "list_sweep" if is_listed else "sweep"


def listing_of(signature: Signature) -> tuple[Node, ...]:
    """The indices and their count, unless the sweep visits every index."""
    return next((node.op.listing(node) for node in signature.nodes if isinstance(node.op, Sweep)), ())


def product_of(signature: Signature) -> Node | None:
    """The masked product whose entries are swept. Its values and presence are the first two outputs."""
    return next((node for node in signature.nodes if isinstance(node.op, MaskedProduct)), None)


def new_index(lowering: Lowering) -> Variable:
    signature = lowering.signature
    vectors = [node for node in signature.outputs if node.shape != (1,)]
    operands = [node.inputs[0] for node in signature.nodes if isinstance(node.op, Sweep)]
    return lowering.fresh.one([*vectors, *operands, *signature.outputs][0].shape[0])


class Body:
    """All of `values` must be read before anything is written, since outputs may overwrite inputs."""

    def __init__(self, lowering: Lowering, index: Variable) -> None:
        signature, product = lowering.signature, product_of(lowering.signature)
        self.stores: list[Store] = []
        self.scalars: list[int] = []  # The outputs that are computed last, from the totals.
        self.relists: list[tuple[Node, int]] = []  # Each with the first of its slab's outputs.
        for number, node in enumerate(signature.outputs):
            if whole(node) is product:
                lowering.given[node] = Load(node.dtype, f"out{number}", index)
            elif isinstance(node.op, Part):
                self.relists += [(whole(node), number)] if node.op.number == 0 else []
            elif node.shape == (1,):
                self.scalars.append(number)
            else:
                new = node.inputs[1] if isinstance(node.op, Overwrite) else node
                self.stores.append(lowering.store(number, [index], lowering(new, [index])))
        self.totals = [(node, node.op.monoid) for node in signature.nodes if isinstance(node.op, Total)]
        self.addends = [lowering(node.inputs[0], [index]) for node, _ in self.totals]
        self.kept = [[lowering(node.inputs[k], [index]) for k in (4, 5)] for node, _ in self.relists]
        self.values = [*(store.value for store in self.stores), *self.addends, *(x for pair in self.kept for x in pair)]
        self.is_irregular = any(isinstance(term, Segment | Bisect | Lookup) for term in terms.walk(*self.values))
