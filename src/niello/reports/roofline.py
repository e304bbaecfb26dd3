"""How near a kernel comes to what the machine can do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.node import Node
from niello.ir.primitives import (
    Attention,
    AttentionWeights,
    Contract,
    Conv,
    Elementwise,
    Gather,
    NarrowProduct,
    OuterSums,
    View,
)
from niello.ir.signature import Signature
from niello.runtime.devices.cpu import limits
from niello.runtime.plan import Step

_LEAST_FOOTPRINT = 32 << 10


class Efficiency(NamedTuple):
    """`share` is of whichever `bound` the kernel comes nearer to. The rates are for each second."""

    share: float
    bound: Literal["compute", "memory"]
    flop_rate: float
    byte_rate: float
    peak_byte_rate: float


def efficiency(step: Step, sizes: Mapping[str, int], seconds: float, threads: int) -> Efficiency | None:
    """Of one launch. There is none if a size depends on the data, or the kernel did nothing."""
    if not seconds or not all(name in sizes for name in step.sizes):
        return None
    signature = step.kernel.signature
    own_sizes = {own: sizes[name] for own, name in zip(signature.sizes, step.sizes)}
    if not (moved := bytes_moved(signature, own_sizes)):
        return None
    flops = {node: dims.evaluate(product_flops(node), own_sizes) for node in signature.nodes}
    # A vector holds half as many float64s.
    in_float32 = sum(count * max(node.dtype.itemsize // 4, 1) for node, count in flops.items())
    # Data that fits a cache can move at that cache's speed, so the peak is measured on the power of 4 below its size.
    footprint = min(max(1 << (moved.bit_length() - 1 & ~1), _LEAST_FOOTPRINT), limits.BEYOND_CACHES)
    peak = limits.bandwidth(threads, footprint)
    compute, memory = in_float32 / limits.fma_peak(threads) / seconds, moved / peak / seconds
    bound: Literal["compute", "memory"] = "compute" if compute >= memory else "memory"
    return Efficiency(max(compute, memory), bound, sum(flops.values()) / seconds, moved / seconds, peak)


def product_flops(node: Node) -> Dim:
    """Those of a product as it is spelled, whatever a kernel does instead. Other nodes count as none."""
    match node:
        case Node(OuterSums(), [left, right]):
            return 2 * left.size * right.shape[-1]
        case Node(Contract() | Conv(), [_, right]):
            return 2 * node.size * right.shape[-2]
        case Node(NarrowProduct() as product):
            return 2 * node.size * product.depth(node)
        case Node(AttentionWeights(), [queries, *_]):
            return 2 * node.size * queries.shape[-1]
        case Node(Attention(), [queries, keys, *_]):
            return 2 * (queries.size + node.size) * keys.shape[-1]
    return 0


def bytes_moved(signature: Signature, sizes: Mapping[str, int]) -> int:
    """Each output and input once, but of an input only as much as a lookup or a slice of it needs."""
    wanted: Counter[Node] = Counter({node: dims.evaluate(node.size, sizes) for node in signature.outputs})
    for node in reversed(signature.nodes):
        wanted[node] = min(wanted[node], dims.evaluate(node.size, sizes))
        for operand in node.inputs:
            is_one_to_one = isinstance(node.op, Elementwise | Gather | View)
            wanted[operand] += wanted[node] if is_one_to_one else dims.evaluate(operand.size, sizes)
    return sum(wanted[node] * node.dtype.itemsize for node in (*signature.inputs, *signature.outputs))
