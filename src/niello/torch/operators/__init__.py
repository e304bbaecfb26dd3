"""The operators that Niello converts: Core ATen, and a few larger ones for which there is a composite."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch._ops import OpOverload

from niello.torch.aten_call import Converter
from niello.torch.operators import (
    control,
    elementwise,
    indexing,
    products,
    recurrent,
    reductions,
    scalars,
    shapes,
    windows,
)

_ATEN = {
    name: converter
    for module in (elementwise, indexing, products, recurrent, reductions, scalars, shapes, windows)
    for name, converter in module.TABLE.items()
}
FUNCTIONS = {**scalars.FUNCTIONS, **control.FUNCTIONS}
# Where ATen's operators can take a number as data, by the positions of their arguments.
_TAKEN_AS_DATA = {
    **dict.fromkeys(("add", "sub", "mul", "div", "remainder", "eq", "ne", "lt", "le", "gt", "ge"), (0, 1)),
    "_assert_scalar": (0,),
    "slice": (2, 3),
    "slice_scatter": (3, 4),
    "select": (2,),
    "select_scatter": (3,),
}


def takes_as_data(target: Any, position: int) -> bool:
    return not isinstance(target, OpOverload) or position in _TAKEN_AS_DATA.get(target.overloadpacket.__name__, ())


def converter_for(target: Any) -> Converter | None:
    if not isinstance(target, OpOverload):
        return FUNCTIONS.get(target)
    if target.namespace not in ("aten", "prims", "niello"):
        return None
    name = str(target).removeprefix("aten.")
    return _ATEN.get(name) or _ATEN.get(name.rpartition(".")[0])


def without_converted(decompositions: Mapping[Any, Any]) -> dict[Any, Any]:
    """Those of PyTorch's decompositions that are needed."""
    return {target: rule for target, rule in decompositions.items() if converter_for(target) is None}
