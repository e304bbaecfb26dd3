"""The primitives. Every other operator is a composite of these."""

from niello.ir.primitives.elementwise import Bitcast, Cast, Copy, Elementwise, Map
from niello.ir.primitives.movement import Concat, Gather, Pad, Scatter
from niello.ir.primitives.reductions import Contract, Conv, Reduce, Scan
from niello.ir.primitives.regions import Region, Result, Switch, While
from niello.ir.primitives.sorting import Sort
from niello.ir.primitives.sources import Constant, Input, Iota, Sizes
from niello.ir.primitives.views import Broadcast, Reshape, Slice, Transpose, Unpack, View, Windows

__all__ = [
    "Bitcast",
    "Broadcast",
    "Cast",
    "Concat",
    "Constant",
    "Contract",
    "Conv",
    "Copy",
    "Elementwise",
    "Gather",
    "Input",
    "Iota",
    "Map",
    "Pad",
    "Reduce",
    "Region",
    "Reshape",
    "Result",
    "Scan",
    "Scatter",
    "Sizes",
    "Slice",
    "Sort",
    "Switch",
    "Transpose",
    "Unpack",
    "View",
    "While",
    "Windows",
]
