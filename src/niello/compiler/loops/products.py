"""A signature with a product in it, and the maps after that product."""

from __future__ import annotations

from niello.compiler.loops.lowering import Variables
from niello.ir import dims
from niello.ir.dims import Shape
from niello.ir.node import Node
from niello.ir.primitives import View
from niello.ir.signature import Signature

_FEWEST_COLUMNS = 4


def is_thin(node: Node) -> bool:
    """With so few columns, as in a depthwise convolution, most of a tile would be padding."""
    return dims.at_most(node.shape[-1], _FEWEST_COLUMNS - 1)


def is_divided(index: Shape) -> bool:
    """Whether a reshape has broken up the rows or the columns that are read there."""
    atoms = (atom for position in index[-2:] for atom in dims.atoms(position))
    return any(isinstance(atom, dims.Compound) and atom.has_variable for atom in atoms)


def find_product(signature: Signature) -> Node | None:
    return next((node for node in signature.nodes if node.op.is_product), None)


def are_gates(signature: Signature) -> bool:
    """Whether it has products, and each is a gate whose elements stay in their places on the way to the outputs."""
    products = [node for node in signature.nodes if node.op.is_product]
    if not products or not all(x.op.is_gate and x.shape == signature.outputs[0].shape for x in products):
        return False
    index = Variables().new(products[0].shape)
    return len(products) > 1 or len(signature.outputs) > 1 or index_in_output(signature, products[0], index) == index


def index_in_output(signature: Signature, product: Node, index: Shape) -> Shape:
    """Follow one element of the product forward. Fusion allows only maps and invertible views on the way."""
    indices = {product: index}
    for node in signature.nodes:
        source = next((operand for operand in node.inputs if operand in indices), None)
        if source is not None:
            inverse = node.op.inverse(source.shape) if isinstance(node.op, View) else None
            indices[node] = inverse.source_index(indices[source], node.shape) if inverse else indices[source]
    return indices[signature.outputs[0]]
