"""The primitives. Every other operator is a composite of these."""

from niello.ir.graph import Region
from niello.ir.node import Input
from niello.ir.primitives.attention import Attention, AttentionWeights
from niello.ir.primitives.bfloat16 import NativeCast, Rounded, UnpackPairs
from niello.ir.primitives.elementwise import Bitcast, Cast, Copy, Elementwise, Keep, Map
from niello.ir.primitives.integers import UnpackIntegers
from niello.ir.primitives.movement import Concat, DistinctScatter, Gather, Pad, Scatter
from niello.ir.primitives.narrow import Dequantize, NarrowProduct, RoundBlocks
from niello.ir.primitives.networks import Closure, Link, LocalMoves, Triangles
from niello.ir.primitives.patterns import (
    CountingOrder,
    EntryRows,
    InsertionPoint,
    KeptEntries,
    ProductColumns,
    ProductCounts,
    Search,
    UnionCounts,
    UnionEntries,
)
from niello.ir.primitives.reductions import (
    Contract,
    Conv,
    DirectConv,
    Gate,
    HalfContract,
    OuterSums,
    Reduce,
    Scan,
    StrictConv,
)
from niello.ir.primitives.regions import Result, Switch, While
from niello.ir.primitives.semirings import MaskedProduct, Push, RowReduce
from niello.ir.primitives.sorting import PartialSort, Sort
from niello.ir.primitives.sources import Constant, Iota, Sizes, Spare
from niello.ir.primitives.sweeps import Overwrite, Relist, Sweep, Total
from niello.ir.primitives.traversals import Monoid, Part, Traversal
from niello.ir.primitives.views import Broadcast, Reshape, Slice, Transpose, Unpack, View, Widened, Windows

__all__ = [
    "Attention",
    "AttentionWeights",
    "Bitcast",
    "Broadcast",
    "Cast",
    "Closure",
    "Concat",
    "Constant",
    "Contract",
    "Conv",
    "Copy",
    "CountingOrder",
    "Dequantize",
    "DirectConv",
    "DistinctScatter",
    "Elementwise",
    "EntryRows",
    "Gate",
    "Gather",
    "HalfContract",
    "Input",
    "InsertionPoint",
    "Iota",
    "Keep",
    "KeptEntries",
    "Link",
    "LocalMoves",
    "Map",
    "MaskedProduct",
    "Monoid",
    "NarrowProduct",
    "NativeCast",
    "OuterSums",
    "Overwrite",
    "Pad",
    "Part",
    "PartialSort",
    "ProductColumns",
    "ProductCounts",
    "Push",
    "Reduce",
    "Region",
    "Relist",
    "Reshape",
    "Result",
    "RoundBlocks",
    "Rounded",
    "RowReduce",
    "Scan",
    "Scatter",
    "Search",
    "Sizes",
    "Slice",
    "Sort",
    "Spare",
    "StrictConv",
    "Sweep",
    "Switch",
    "Total",
    "Transpose",
    "Traversal",
    "Triangles",
    "UnionCounts",
    "UnionEntries",
    "Unpack",
    "UnpackIntegers",
    "UnpackPairs",
    "View",
    "While",
    "Widened",
    "Windows",
]
