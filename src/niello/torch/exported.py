"""`niello.torch.load`: a model from `torch.export`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from niello.engine.model import Model, compile_model
from niello.engine.model.saved import Portable, checking
from niello.errors import ArgumentError, UnsupportedError
from niello.ir.builder import Value
from niello.ir.graph import Graph
from niello.torch import stand_ins, tensors
from niello.torch.importer import Importer, is_tensor
from niello.torch.layout_calls import drop_offset_checks
from niello.torch.operators import without_converted
from niello.torch.portable import Program, from_portable, to_portable
from niello.torch.rehearsal import seems_refused


def load(program: ExportedProgram, *, device: str = "cpu", threads: int | None = None) -> Model:
    """Compile an exported program, with its parameters as they are now. `device` and `threads` are as in `niello.load`.

    Inputs are named as the module's arguments are, and outputs as the program's signature has them.
    """
    if not isinstance(program, ExportedProgram):
        raise ArgumentError(f"expected what torch.export.export returns, not a {type(program).__name__}")
    return compile_model(lambda: Exported(_take(program)), device, threads)


def _take(program: ExportedProgram) -> Program:
    decompositions = without_converted(torch.export.default_decompositions()) | stand_ins.FOR_OPERATORS
    original, program = program, program.run_decompositions(decompositions)
    stand_ins.remove(program.graph_module)
    drop_offset_checks(program.graph_module)
    signature = program.graph_signature
    for output in signature.output_specs:
        if output.kind != OutputKind.USER_OUTPUT:
            raise UnsupportedError(f"the program changes {output.target or 'its state'}; use torch.compile for it")
    _require_accepted(original)
    state = {**program.state_dict, **program.constants}
    held = {
        spec.arg.name: state.get(spec.target) for spec in signature.input_specs if spec.kind != InputKind.USER_INPUT
    }
    for name, tensor in held.items():
        if not isinstance(tensor, torch.Tensor):
            raise UnsupportedError(f"the program holds {name}, which is not a tensor")
        tensors.check_supported(tensor)
    # A plan for other sizes may be made at any time, and must find the same weights. Tied ones stay one array.
    copies = {id(tensor): np.array(tensors.shared(tensor)) for tensor in held.values()}
    ranges = {
        str(size): (_bound(bounds.lower) or 0, _bound(bounds.upper))
        for size, bounds in program.range_constraints.items()
    }
    return Program(program.graph_module.graph, {name: copies[id(tensor)] for name, tensor in held.items()}, ranges)


def _require_accepted(program: ExportedProgram) -> None:
    if seems_refused(program.graph_module) and program.example_inputs:
        arguments, keywords = program.example_inputs
        try:
            program.module()(*arguments, **keywords)
        except RuntimeError as error:
            raise ArgumentError(f"PyTorch refuses the program: {error}") from None


def _bound(number: Any) -> int | None:
    return int(number) if number.is_Integer else None


class Exported:
    path = None

    def __init__(self, program: Program) -> None:
        self._program = program

    def portable(self) -> Portable:
        return to_portable(self._program)

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        importer, nodes, constants = Importer(hints), self._program.graph, self._program.constants
        builder = importer.builder
        placeholders = nodes.find_nodes(op="placeholder")
        for node in filter(is_tensor, placeholders):
            if node.name in constants:
                importer.values[node] = builder.constant(constants[node.name])
            else:
                importer.feed_tensor(node)
                self._require_exported_range(importer.values[node])
        importer.convert_all(nodes)
        outputs = {}
        for number, node in enumerate(nodes.output_node().args[0]):
            if isinstance(node, torch.fx.Node):
                outputs[f"{node.name}_{number}" if node.name in outputs else node.name] = importer.result(node)
            elif node is not None:
                outputs[f"output_{number}"] = builder.constant(node)
        return builder.finish(outputs), ()

    def _require_exported_range(self, fed: Value) -> None:
        for size in fed.shape:
            if not isinstance(size, int) and (bounds := self._program.ranges.get(next(iter(size.free)))):
                lower, upper = bounds
                problem = f"the program was exported for {size} from {lower}" + (f" to {upper}" if upper else " up")
                if lower > 2:  # Tracing assumes at least 2, but PyTorch itself lets 0 and 1 through.
                    fed.builder.require(lower, "<=", size, problem)
                if upper is not None:
                    fed.builder.require(size, "<=", upper, problem)


def saved_graph(graph: Portable, hints: Mapping[str, int]) -> Graph:
    with checking("the saved graph"):  # Converters take on trust what PyTorch has traced.
        return Exported(from_portable(graph)).read(hints)[0]
