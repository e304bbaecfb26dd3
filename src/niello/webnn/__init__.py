"""The W3C Web Neural Network API, synchronous and in snake_case, with options as keywords."""

from niello.errors import InvalidStateError
from niello.webnn.builder import MLGraphBuilder
from niello.webnn.context import MLContext, ml
from niello.webnn.graph import MLGraph
from niello.webnn.operand import MLOperand
from niello.webnn.tensor import MLTensor

__all__ = ["InvalidStateError", "MLContext", "MLGraph", "MLGraphBuilder", "MLOperand", "MLTensor", "ml"]
