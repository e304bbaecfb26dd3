"""A third back end, for a stack machine that handles whole arrays. Its workers import this module too."""

import json
from dataclasses import dataclass

import numpy as np

from niello.compiler.backends.backend import Backend
from niello.compiler.backends.solver import FixedSolver
from niello.ir import scalar
from niello.ir.primitives import Broadcast, Constant, Input, Map
from niello.runtime.devices.host import HostMemory
from niello.runtime.plan import Binary
from niello.runtime.target import Target


@dataclass(frozen=True)
class ToyTarget(Target):
    device = "toy"


class ToySolver(FixedSolver):
    name = "postfix"
    device = "toy"
    generator = "toy_backend:generate"

    def is_applicable(self, signature, target):
        return all(isinstance(node.op, Input | Map | Broadcast | Constant) for node in signature.nodes)


class ToyBackend(Backend):
    device = "toy"
    codegen = "toy_backend"


def generate(signature, target):
    def postfix(node):
        operands = [instruction for operand in node.inputs for instruction in postfix(operand)]
        match node.op:
            case Input():
                return [["load", signature.inputs.index(node)]]
            case Constant(array):
                return [["push", array.item()]]
            case Map(function):
                return [*operands, [function.name, len(node.inputs)]]
        return operands

    (output,) = signature.outputs
    return postfix(output)


def binary(instructions, target):
    return Binary(code=(json.dumps(instructions).encode(),))


def listing(instructions, target, stage):
    return "\n".join(f"{name} {argument}" for name, argument in instructions)


@dataclass
class ToyProgram:
    stage: object
    constants: tuple

    def bind(self, sizes):
        return self


class ToyDevice(HostMemory):
    target = ToyTarget("a stack machine")
    load = ToyProgram

    def submit(self, jobs, seconds):
        for program, tensors in jobs:
            for step in program.stage.steps:
                *inputs, output = (
                    (tensors if x.kind == "tensor" else program.constants)[x.number] for x in step.operands
                )
                output[...] = _evaluate(json.loads(step.kernel.binary.code[0]), inputs)
                if seconds is not None:
                    seconds.append(0)


def _evaluate(instructions, inputs):
    stack = []
    for name, argument in instructions:
        if name in ("load", "push"):
            stack.append(inputs[argument] if name == "load" else np.float32(argument))
        else:
            stack[-argument:] = [scalar.named(name).reference(*stack[-argument:])]
    return stack.pop()
