"""Converts a StableHLO program to a graph, one operation at a time. Calls are inlined."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np

import niello.stablehlo.operations  # noqa: F401 (it fills the table of converters)
from niello.errors import UnsupportedError, blaming
from niello.ir import limits
from niello.ir.builder import Builder, Value
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import INT64
from niello.ir.graph import Graph
from niello.ir.primitives import Sizes
from niello.stablehlo.hlo_call import CONVERTERS, HloCall
from niello.stablehlo.program import Block, Operation, Program, Tensor

# JAX computes dynamic shapes in int32, but only int64 folds to symbolic sizes. So these work on sizes in int64,
# and any other operation gets them as the type that it declares.
_ON_SIZES = {"add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum", "negate", "compare", "select"}
_ON_SIZES |= {"reshape", "concatenate", "broadcast_in_dim", "slice", "convert"}
_TAKES_SIZES = {"func.call", "dynamic_reshape", "dynamic_broadcast_in_dim", "dynamic_iota", "real_dynamic_slice"}
_TAKES_SIZES |= {"dynamic_pad", "dynamic_gather", "custom_call"}


def to_graph(program: Program, hints: Mapping[str, int]) -> Graph:
    builder, main = Builder(hints), program.functions[program.entry]
    limits.check_inlining(main, program.contents_of)
    inputs = [
        builder.input(f"arg{k}", x.dtype, [f"arg{k}_{axis}" if n is None else n for axis, n in enumerate(x.shape)])
        for k, x in enumerate(main.arguments)
    ]
    results = _Importer(program, builder, hints).inline(main, inputs, ChainMap())
    return builder.finish({f"result{k}": cast(x, main.results[k].dtype) for k, x in enumerate(results)})


class _Importer:
    def __init__(self, program: Program, builder: Builder, hints: Mapping[str, int]) -> None:
        self._program, self._builder, self._hints = program, builder, hints
        self._open: set[Block] = set()

    def inline(self, block: Block, arguments: Sequence[Value], outer: ChainMap[Tensor, Value]) -> list[Value]:
        if block in self._open:
            raise UnsupportedError("a function that calls itself is not supported")
        self._open.add(block)
        scope = outer.new_child(dict(zip(block.arguments, arguments)))
        for operation in block.operations:
            with blaming(operation.location), self._builder.labelled(operation.location.partition(" ")[0]):
                scope.update(zip(operation.results, self._convert(operation, scope)))
        self._open.remove(block)
        return [scope[result] for result in block.results]

    def _convert(self, operation: Operation, scope: ChainMap[Tensor, Value]) -> Sequence[Value]:
        if operation.name not in CONVERTERS:
            raise UnsupportedError("this operation is not supported")
        if operation.results and all(0 in x.shape and None not in x.shape for x in operation.results):
            return [self._builder.constant(np.empty([n or 0 for n in x.shape], x.dtype)) for x in operation.results]
        operands = [scope[operand] for operand in operation.operands]
        is_on_sizes = _works_on_sizes(operation, operands)
        if is_on_sizes and operation.name == "convert":
            return operands
        if is_on_sizes:
            operands = [cast(x, INT64) if x.dtype.kind == "i" else x for x in operands]
        elif operation.name not in _TAKES_SIZES:
            operands = [cast(x, declared.dtype) for x, declared in zip(operands, operation.operands)]
        inline = functools.partial(self.inline, outer=scope)
        call = HloCall(self._builder, operation.attributes, {}, operation, self._program, inline, self._hints)
        return call.convert(operands)


def _works_on_sizes(operation: Operation, operands: Sequence[Value]) -> bool:
    if operation.name not in _ON_SIZES or any(x.known is None for x in operands):
        return False
    is_integer = operation.results[0].dtype.kind == "i" or operation.name == "compare"
    return is_integer and any(isinstance(x.node.op, Sizes) for x in operands)
