"""The two forms of a symbolic integer or truth value.

It is usually *settled*: a size, or a Python bool that holds under a guard. One that steers a branch or changes from
round to round is *data* instead, a value without axes, since no one guard would hold for all that it may be.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from niello.errors import UnsupportedError
from niello.ir.builder import Builder, Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, maximum
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, INT64


def as_data(builder: Builder, number: Any) -> Value:
    if isinstance(number, Value):
        return number
    return builder.constant(number) if isinstance(number, bool | float) else builder.sizes(number)


def settled(number: Value, is_repeated: bool = False) -> Dim | bool:
    builder = number.builder
    if number.dtype != BOOL:
        if is_repeated:  # Its sign may change too.
            return builder.measure(maximum(number, 0)) - builder.measure(maximum(-number, 0))
        return shapes.signed_size(number)
    if is_repeated:
        raise UnsupportedError("inside a loop, it cannot take a truth value that depends on data")
    return builder.decide(builder.measure(cast(number, INT64)), "!=", 0)


def only_steers(node: fx.Node, is_in_body: bool) -> bool:
    """Whether it serves only to choose branches or to end loops, perhaps after more arithmetic on numbers."""

    def is_steered(user: fx.Node) -> bool:
        if user.target is torch.ops.higher_order.cond:
            return user.args[0] is node
        if user.op == "output":
            return is_in_body
        return not isinstance(user.target, torch._ops.OperatorBase) and only_steers(user, is_in_body)

    return bool(node.users) and all(map(is_steered, node.users))
