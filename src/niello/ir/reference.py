"""Evaluates nodes with NumPy. This is the meaning that compiled code is checked against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from niello.errors import IndexRangeError
from niello.ir import dims
from niello.ir.dtypes import Array
from niello.ir.graph import in_order
from niello.ir.node import Node


def evaluate_node(node: Node, operands: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    op = node.op.map_sizes(lambda dim: dims.evaluate(dim, sizes))
    try:
        with np.errstate(all="ignore"):
            return np.asarray(op.reference(*operands))
    except IndexRangeError as error:
        raise IndexRangeError(f"{node.label}: {error}" if node.label else str(error)) from None


def evaluate(results: Sequence[Node], known: Mapping[Node, Array], sizes: Mapping[str, int]) -> list[Array]:
    """The values of `results`, given those of the `known` nodes. They may be views of each other."""
    order = [node for node in in_order(results, stop=known) if node not in known]
    reads_left = Counter([*results, *(operand for node in order for operand in node.inputs)])
    values = dict(known)
    for node in order:
        values[node] = evaluate_node(node, [values[operand] for operand in node.inputs], sizes)
        for operand in node.inputs:
            reads_left[operand] -= 1
            if not reads_left[operand]:
                del values[operand]
    return [values[node] for node in results]
