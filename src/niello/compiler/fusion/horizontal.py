"""Fuses side by side: groups that visit the same indices of a sparse program's vectors become one kernel.

So an update, its count of entries and a reduction of it take one pass. Arithmetic on scalars joins a kernel's end.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from niello.compiler.fusion.vertical import Group
from niello.ir.node import Node
from niello.ir.primitives import MaskedProduct, Part, Relist, Sweep
from niello.ir.primitives.traversals import whole

_SCALAR = (1,)


def _domain(group: Group) -> Hashable | None:
    """What a group loops over: a shape, a listing, or None if it cannot share its loop."""
    node = whole(group.root)
    match node.op:
        case Sweep() if listing := node.op.listing(node):
            return listing
        case MaskedProduct():
            return group.root.shape
        case Sweep() if not isinstance(node.op, Relist):
            return node.inputs[0].shape
        case op if op.starts_kernel:
            return None
    return node.shape if node.rank == 1 and not group.has_product and not group.has_reduction else None


def merge(groups: list[Group], results: set[Node]) -> list[Group]:
    domains = {group: _domain(group) for group in groups}
    remaining = list(groups)
    # Scalars go last, when the kernels that they may join are complete.
    for group in sorted(groups, key=lambda group: domains[group] == _SCALAR):
        if domains[group] is None or isinstance(whole(group.root).op, MaskedProduct):
            continue
        is_scalar = domains[group] == _SCALAR
        hosts = [x for x in remaining if domains[x] not in (None, _SCALAR)] if is_scalar else remaining
        for host in hosts if is_scalar else hosts[: hosts.index(group)]:
            if (is_scalar or domains[host] == domains[group]) and _can_join(group, host, remaining, is_scalar):
                remaining.remove(group)
                for node, is_aligned in group.inputs.items():
                    if node not in host.outputs:
                        host.reads(node, is_aligned and not is_scalar)
                host.outputs += group.outputs
                break
    needed = results.union(*(group.inputs for group in remaining))
    for group in remaining:
        group.outputs = [node for node in group.outputs if node in needed or isinstance(node.op, Part)]
    return remaining


def _can_join(group: Group, host: Group, groups: list[Group], is_scalar: bool) -> bool:
    def arrives_in_time(node: Node) -> bool:
        if is_scalar:
            return node.shape == _SCALAR
        is_final_at_once = not isinstance(whole(node).op, Sweep) and node.shape != _SCALAR
        return group.inputs[node] and is_final_at_once

    if group.stage != host.stage or not all(arrives_in_time(node) for node in host.outputs if node in group.inputs):
        return False
    producers = {node: each for each in groups for node in each.outputs}
    others = {producers[node] for node in group.inputs if node in producers} - {host}
    return host not in ancestors(others, producers) and group not in ancestors([host], producers)


def ancestors(groups: Iterable[Group], producers: dict[Node, Group]) -> set[Group]:
    found: set[Group] = set()
    pending = list(groups)
    while pending:
        earlier = {producers[node] for node in pending.pop().inputs if node in producers} - found
        found |= earlier
        pending += earlier
    return found
