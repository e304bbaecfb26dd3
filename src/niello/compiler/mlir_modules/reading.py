"""Reads a user's module and schedule, and applies the one to the other."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlir import ir
from mlir.dialects.transform import interpreter
from mlir.passmanager import PassManager

from niello.compiler.emit import schedules
from niello.compiler.emit.operations import walk
from niello.errors import ArgumentError, CompileError, ParseError

_HOLDS_SCHEDULE = "transform.with_named_sequence"
_TOSA = """builtin.module(func.func(
    tosa-optional-decompositions, canonicalize, tosa-infer-shapes, tosa-make-broadcastable, tosa-to-linalg-named,
    canonicalize, tosa-make-broadcastable, tosa-to-scf, tosa-to-linalg, tosa-to-arith{include-apply-rescale},
    tosa-to-tensor, canonicalize, cse))"""
_PLACE = re.compile(r'"([^"]*)":(\d+):(\d+)')


def place(operation: Any) -> str:
    """Its name, and where it was written."""
    found = _PLACE.search(str(operation.location))
    return operation.operation.name + (" at {}:{}:{}".format(*found.groups()) if found else "")


@contextmanager
def stage(doing: str) -> Iterator[None]:
    """Turn MLIR's diagnostics into a CompileError that says what it was `doing`."""
    print(doing, file=sys.stderr, flush=True)  # The parent shows this if MLIR aborts.
    try:
        yield
    except (ir.MLIRError, ValueError) as error:
        if type(error) not in (ir.MLIRError, ValueError):
            raise
        raise CompileError(f"{doing} failed: {_diagnostic(error)}") from None


def parse(text: str, filename: str) -> ir.Module:
    """Its locations are in `filename`. The parser calls any text "-"."""
    try:
        module = ir.Module.parse(text)
    except ir.MLIRError as error:
        raise ParseError(f"{filename} is not valid MLIR: " + _diagnostic(error).replace('"-"', filename)) from None
    for operation in walk(module):
        if (found := _PLACE.search(str(operation.location))) and found[1] == "-":
            operation.location = ir.Location.file(filename, int(found[2]), int(found[3]))
    return module


def parse_schedule(text: str) -> ir.Module | None:
    if not text.strip():
        return None
    is_bare = _HOLDS_SCHEDULE not in text and not re.search(r"^\s*module\b", text, re.MULTILINE)
    return parse(f"module attributes {{{_HOLDS_SCHEDULE}}} {{ {text}\n}}" if is_bare else text, "<schedule>")


def take_schedule(payload: ir.Module) -> ir.Module | None:
    """Remove the schedule that a module holds beside its functions, as MLIR's own examples do, and return it."""
    inside = [x for x in payload.body if x.operation.name.startswith("transform.") or _HOLDS_SCHEDULE in x.attributes]
    if not inside:
        return None
    schedule = ir.Module.create()
    schedule.operation.attributes[_HOLDS_SCHEDULE] = ir.UnitAttr.get()
    for operation in inside:
        schedule.body.append(operation)
    return schedule


def open_entry(payload: ir.Module, name: str | None) -> str:
    """Find the function to call, and give it a C interface that leaves its tensor arguments as they are."""
    functions = {x.name.value: x for x in payload.body if x.operation.name == "func.func" and not x.is_external}
    called = {x.attributes["callee"].value for x in walk(payload) if x.name == "func.call"}
    roots = [key for key in functions if key not in called]
    roots = [key for key in roots if "sym_visibility" not in functions[key].attributes] or roots
    name = name or ("main" if "main" in functions else roots[0] if len(roots) == 1 else None)
    if name not in functions:
        problem = f"there is no function {name!r}" if name else "it is not clear which function to call"
        raise ArgumentError(f"{problem}; the module defines {', '.join(map(repr, functions)) or 'none'}")
    function = functions[name]
    function.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
    if "sym_visibility" in function.attributes:
        del function.attributes["sym_visibility"]
    old = function.attributes["arg_attrs"] if "arg_attrs" in function.attributes else [()] * len(function.arguments)
    read_only = {"bufferization.writable": ir.BoolAttr.get(False)}
    new = [
        {x.name: x.attr for x in kept} | (read_only if isinstance(argument.type, ir.RankedTensorType) else {})
        for argument, kept in zip(function.arguments, old)
    ]
    if any(new):
        function.attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(entries) for entries in new])
    return str(name)


def lower_tosa(payload: ir.Module) -> None:
    """Schedules work on `linalg`."""
    if any(operation.name.startswith("tosa.") for operation in walk(payload)):
        with stage("lowering tosa to linalg"):
            PassManager.parse("".join(_TOSA.split())).run(payload.operation)


def apply_schedule(schedule: ir.Module, payload: ir.Module, must_match: bool = False) -> None:
    """MLIR lets a schedule whose matches are empty succeed. With `must_match`, it may not do nothing that way."""
    operations = walk(schedule)
    named = [x for x in operations if x.name == "transform.named_sequence"]
    entries = [x for x in named if x.attributes["sym_name"].value == schedules.ENTRY] or named
    entries = entries or [x for x in operations if x.name == "transform.sequence" and not x.operands]
    if len(entries) != 1:
        raise CompileError(f"a schedule needs one transform.named_sequence @{schedules.ENTRY}")
    before = str(payload) if must_match else ""
    interpreter.apply_named_sequence(payload, entries[0], entries[0].parent)
    payload.operation.verify()
    if must_match and str(payload) == before:
        present = {operation.name for operation in walk(payload)}
        for match in (x for x in operations if x.name == "transform.structured.match" and "ops" in x.attributes):
            wanted = [name.value for name in match.attributes["ops"]]
            if present.isdisjoint(wanted):
                raise CompileError(f"the schedule does nothing: {place(match)} finds no {' or '.join(wanted)}")


def _diagnostic(error: Exception) -> str:
    """Without the dump of the operation, which may be a whole function."""
    text = re.sub(r"^(Unable to parse .*|Failure while .*|Failed to apply .*|Verification failed.*)\n", "", str(error))
    text = re.split(r"\n[^\n]*see current operation", text.removeprefix("Diagnostic message"))[0]
    return text.strip()
