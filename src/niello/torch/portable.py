"""An exported program as a saved model holds it: its ATen calls as JSON, in the form that docs/shipping.md gives.

PyTorch's own archive holds pickles, and is not promised to open in another version.
"""

from __future__ import annotations

import json
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from niello.engine.model.saved import Portable
from niello.errors import UnsupportedError
from niello.ir.dtypes import Array
from niello.torch.importer import Example, Size, example_of, held_by, module_of, size_of
from niello.torch.operators import FUNCTIONS

_NAMED = torch.dtype | torch.layout | torch.memory_format
_FUNCTION_NAMES = {function: function.__name__.lstrip("_") for function in (operator.getitem, *FUNCTIONS)}
_FUNCTIONS = {name: function for function, name in _FUNCTION_NAMES.items()}


@dataclass(frozen=True)
class Program:
    graph: fx.Graph
    constants: Mapping[str, Array]  # By the names of their placeholders.
    ranges: Mapping[str, tuple[int, int | None]]  # The least and the most that each free size may be.


def to_portable(program: Program) -> Portable:
    tensors = {id(array): array for array in program.constants.values()}
    numbers = {identity: number for number, identity in enumerate(tensors)}
    nodes = list(map(_entry, program.graph.nodes))
    constants = {name: numbers[id(array)] for name, array in program.constants.items()}
    text = json.dumps({"nodes": nodes, "constants": constants, "ranges": program.ranges}, separators=(",", ":"))
    return Portable("aten", text.encode(), list(tensors.values()))


def from_portable(portable: Portable) -> Program:
    contents = json.loads(portable.text)
    constants = {name: portable.tensors[number] for name, number in contents["constants"].items()}
    ranges = {name: (least, most) for name, (least, most) in contents["ranges"].items()}
    return Program(_graph(contents["nodes"]), constants, ranges)


def _entry(node: fx.Node) -> dict[str, Any]:
    gives = held_by(node) if node.op == "get_attr" else example_of(node)
    if node.op == "get_attr" and not isinstance(gives, fx.Graph):
        raise UnsupportedError("a program with a tensor that is not among its constants cannot be saved")
    entry = {"name": node.name, "op": node.op, "args": _encode(node.args), "gives": _encode(gives)}
    if node.op == "call_function":
        entry["target"] = _FUNCTION_NAMES.get(node.target) or str(node.target)
        entry["kwargs"] = {name: _encode(value) for name, value in node.kwargs.items()}
        entry["module"] = module_of(node)
    return entry


def _graph(entries: list[dict[str, Any]]) -> fx.Graph:
    graph = fx.Graph()
    nodes: dict[str, fx.Node] = {}
    for entry in entries:
        target = _function(entry["target"]) if entry["op"] == "call_function" else entry["name"]
        options = {name: _decode(value, nodes) for name, value in entry.get("kwargs", {}).items()}
        arguments = tuple(_decode(entry["args"], nodes))
        node = nodes[entry["name"]] = graph.create_node(entry["op"], target, arguments, options)
        node.name = entry["name"]  # FX would rename one that is a builtin's, such as "input".
        node.meta.update(val=_decode(entry["gives"], nodes), nn_module_stack={"": (entry.get("module", ""), None)})
    return graph


def _encode(value: Any) -> Any:
    match value:
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            return list(map(_encode, value))
        case fx.Node():
            return {"node": value.name}
        case fx.Graph():
            return {"body": list(map(_entry, value.nodes))}
        case torch.Tensor():
            return {"tensor": _encode(value.dtype), "shape": _encode(tuple(value.shape))}
        case torch.SymInt():
            return size if isinstance(size := size_of(value), int) else {"size": size.name, "hint": size.hint}
        case torch.SymFloat():  # Of these two, only the type matters.
            return 0.0
        case torch.SymBool():
            return False
        case torch.device():
            return {"device": str(value)}
    if isinstance(value, _NAMED):
        return {"torch": str(value).removeprefix("torch.")}
    raise UnsupportedError(f"a program that holds a {type(value).__name__} cannot be saved")


def _decode(data: Any, nodes: Mapping[str, fx.Node]) -> Any:
    match data:
        case list():
            return [_decode(item, nodes) for item in data]
        case {"float": text}:
            return float(text)
        case {"node": name}:
            return nodes[name]
        case {"body": entries}:
            return _graph(entries)
        case {"tensor": dtype, "shape": shape}:
            return Example(_decode(dtype, nodes), tuple(_decode(shape, nodes)))
        case {"size": name, "hint": hint}:
            return Size(name, hint)
        case {"device": name}:
            return torch.device(name)
        case {"torch": name} if isinstance(getattr(torch, name), _NAMED):
            return getattr(torch, name)
        case dict():
            raise ValueError(data)
    return data


def _function(name: str) -> Any:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    namespace, operator_name, overload = name.split(".")
    return getattr(getattr(getattr(torch.ops, namespace), operator_name), overload)
