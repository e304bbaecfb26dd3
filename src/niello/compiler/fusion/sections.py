"""Gives each product that has sections to the one kernel that reads it, and joins the kernels of one left operand.

So a gated feed-forward pair is one kernel with the rounding after it, and queries, keys and values are one with their
rotation and the update of the cache.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from niello.compiler.fusion.horizontal import ancestors
from niello.compiler.fusion.vertical import Group
from niello.compiler.loops import nest, sections
from niello.ir.graph import in_order
from niello.ir.node import Node
from niello.ir.primitives import Scan
from niello.ir.signature import Signature


def join(groups: Sequence[Group], stored: Collection[Node]) -> list[Group]:
    """New groups, not in running order."""
    groups = [replace(group, outputs=list(group.outputs), inputs=dict(group.inputs)) for group in groups]
    makers = {group.root: group for group in groups if group.root.op.has_sections}
    readers: dict[Node, int] = defaultdict(int)
    for node in (node for group in groups for node in group.inputs):
        readers[node] += 1
    lefts, is_section = {group: node.inputs[0] for node, group in makers.items()}, _section_test()
    for group in list(groups):
        own = [x for x in group.inputs if x in makers and readers[x] == 1 and x not in stored]
        own = [x for x in own if makers[x].stage == group.stage and _are_alike(x, own[0])]
        if own and is_section(group, own):
            lefts[group] = own[0].inputs[0]
            for node in own:
                del group.inputs[node], lefts[makers[node]]
                group.inputs |= makers[node].inputs
                groups.remove(makers[node])
    siblings = defaultdict(list)
    for group, left in lefts.items():
        siblings[left, group.stage].append(group)
    for host, *others in siblings.values():
        for group in others:
            producers = {node: each for each in groups for node in each.outputs}
            if host not in ancestors([group], producers) and group not in ancestors([host], producers):
                host.outputs += group.outputs
                host.inputs |= group.inputs
                groups.remove(group)
    return groups


def _are_alike(a: Node, b: Node) -> bool:
    return a.inputs[0] is b.inputs[0] and a.shape == b.shape


def _section_test() -> Callable[[Group, Sequence[Node]], bool]:
    answers: dict[Signature, bool] = {}  # A model's layers are all alike.

    def is_section(group: Group, products: Sequence[Node]) -> bool:
        if group.outputs[1:] or group.has_product or group.has_gates or isinstance(group.root.op, Scan):
            return False
        if any(base in products for _, base in group.updates):
            return False
        others = [x for x in in_order(group.outputs, stop=group.inputs) if x in group.inputs and x not in products]
        signature, _ = Signature.extract([*products, *others], group.outputs)
        if signature not in answers:
            own = signature.inputs[: len(products)]
            answers[signature] = nest.is_dense_nest(signature) and sections.find(signature, 0, own) is not None
        return answers[signature]

    return is_section
