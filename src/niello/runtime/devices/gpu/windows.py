"""Lets a shader use a buffer that is larger than one binding, through several bindings side by side: its windows.

Sizes are known only at run time, and the limit differs between adapters. So this edits the finished SPIR-V, and needs
no compiler: each access to such a buffer becomes a call of a function that chooses the window.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

Instruction = tuple[int, ...]  # The opcode and the operands.

_HEADER_WORDS, _BOUND = 5, 3
_ARRAY_STRIDE, _BINDING = 6, 33  # Decorations.


class _Op(IntEnum):
    TYPE_VOID = 19
    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    TYPE_FUNCTION = 33
    CONSTANT = 43
    FUNCTION = 54
    FUNCTION_PARAMETER = 55
    FUNCTION_END = 56
    FUNCTION_CALL = 57
    VARIABLE = 59
    LOAD = 61
    STORE = 62
    ACCESS_CHAIN = 65
    DECORATE = 71
    I_EQUAL = 170
    SHIFT_RIGHT_LOGICAL = 194
    BITWISE_AND = 199
    SELECTION_MERGE = 247
    LABEL = 248
    BRANCH_CONDITIONAL = 250
    RETURN = 253
    RETURN_VALUE = 254


_ATOMICS = range(229, 243)  # From OpAtomicExchange to OpAtomicXor.


def with_windows(code: bytes, counts: Sequence[int], window_bytes: int) -> bytes:
    """Binding k becomes `counts[k]` consecutive ones, each for `window_bytes`, a power of two."""
    words = np.frombuffer(code, np.uint32).tolist()
    return _Editor(words, counts, window_bytes).finish()


class _Editor:
    def __init__(self, words: list[int], counts: Sequence[int], window_bytes: int) -> None:
        self._header, self._window_bytes = words[:_HEADER_WORDS], window_bytes
        instructions, start = [], _HEADER_WORDS
        while start < len(words):
            instructions.append((words[start] & 0xFFFF, *words[start + 1 : start + (words[start] >> 16)]))
            start += words[start] >> 16
        first_type = next(k for k, x in enumerate(instructions) if _Op.TYPE_VOID <= x[0] <= _Op.TYPE_FUNCTION)
        first_function = next(k for k, x in enumerate(instructions) if x[0] == _Op.FUNCTION)
        self._notes, self._globals = instructions[:first_type], instructions[first_type:first_function]
        self._main, self._accessors = instructions[first_function:], list[Instruction]()
        self._windows: dict[int, list[int]] = {}  # By the variable that they replace.
        self._accessor_ids: dict[Instruction, int] = {}
        variables = {x[3]: x[1] for x in self._notes if x[0] == _Op.DECORATE and x[2] == _BINDING}
        self._notes = [x for x in self._notes if x[0] != _Op.DECORATE or x[2] != _BINDING]
        for binding, variable in variables.items():
            windows = [variable, *(self._twin(variable) for _ in range(counts[binding] - 1))]
            self._notes += [(_Op.DECORATE, x, _BINDING, k) for k, x in enumerate(windows, sum(counts[:binding]))]
            if len(windows) > 1:
                self._windows[variable] = windows

    def finish(self) -> bytes:
        chains = {x[2]: x for x in self._main if x[0] == _Op.ACCESS_CHAIN and x[3] in self._windows}
        main = [self._redirected(x, chains) for x in self._main if x[0] != _Op.ACCESS_CHAIN or x[2] not in chains]
        instructions = *self._notes, *self._globals, *main, *self._accessors
        words = [word for op, *rest in instructions for word in ((len(rest) + 1) << 16 | op, *rest)]
        return np.array(self._header + words, np.uint32).tobytes()

    def _redirected(self, access: Instruction, chains: dict[int, Instruction]) -> Instruction:
        op = access[0]
        if op == _Op.STORE and access[1] in chains:
            result, chain, operands = (self._type(_Op.TYPE_VOID), self._new_id()), chains[access[1]], access[2:]
        elif (op == _Op.LOAD or op in _ATOMICS) and access[3] in chains:
            result, chain, operands = (access[1], access[2]), chains[access[3]], access[4:]
        else:
            return access
        # The value to write comes last. Before it are an atomic's scope and semantics, which are constants.
        key = op, result[0], chain[1], chain[3], *operands[:-1]
        if key not in self._accessor_ids:
            self._accessor_ids[key] = self._accessor(*key)
        return (_Op.FUNCTION_CALL, *result, self._accessor_ids[key], chain[-1], *operands[-1:])

    def _accessor(self, op: int, result_type: int, pointer_type: int, variable: int, *constants: int) -> int:
        """A function of the index, and of the value if one is written."""
        word, emit = self._type(_Op.TYPE_INT, 32, 0), self._accessors.append
        types = [word] if op == _Op.LOAD else [word, self._definition(_Op.TYPE_POINTER, pointer_type)[-1]]

        def value(opcode: int, kind: int, *operands: int) -> int:
            emit((opcode, kind, result := self._new_id(), *operands))
            return result

        def access(window: int) -> None:
            pointer = value(_Op.ACCESS_CHAIN, pointer_type, window, self._constant(0), within)
            if op == _Op.STORE:
                self._accessors += [(op, pointer, *written), (_Op.RETURN,)]
            else:
                emit((_Op.RETURN_VALUE, value(op, result_type, pointer, *constants, *written)))

        function = value(_Op.FUNCTION, result_type, 0, self._type(_Op.TYPE_FUNCTION, result_type, *types))
        index, *written = (value(_Op.FUNCTION_PARAMETER, kind) for kind in types)
        emit((_Op.LABEL, self._new_id()))
        length = self._window_bytes // self._stride(variable)
        wanted = value(_Op.SHIFT_RIGHT_LOGICAL, word, index, self._constant(length.bit_length() - 1))
        within = value(_Op.BITWISE_AND, word, index, self._constant(length - 1))
        *windows, last = self._windows[variable]
        for number, window in enumerate(windows):
            is_here = value(_Op.I_EQUAL, self._type(_Op.TYPE_BOOL), wanted, self._constant(number))
            here, further = self._new_id(), self._new_id()
            self._accessors += [(_Op.SELECTION_MERGE, further, 0), (_Op.BRANCH_CONDITIONAL, is_here, here, further)]
            emit((_Op.LABEL, here))
            access(window)
            emit((_Op.LABEL, further))
        access(last)
        emit((_Op.FUNCTION_END,))
        return function

    def _stride(self, variable: int) -> int:
        structure = self._definition(_Op.TYPE_POINTER, self._definition(_Op.VARIABLE, variable)[1])[-1]
        array = self._definition(_Op.TYPE_STRUCT, structure)[-1]
        return next(x[3] for x in self._notes if x[:3] == (_Op.DECORATE, array, _ARRAY_STRIDE))

    def _twin(self, variable: int) -> int:
        twin, (op, kind, _, storage) = self._new_id(), self._definition(_Op.VARIABLE, variable)
        self._globals.append((op, kind, twin, storage))
        self._notes += [(x[0], twin, *x[2:]) for x in self._notes if x[:2] == (_Op.DECORATE, variable)]
        return twin

    def _definition(self, op: _Op, name: int) -> Instruction:
        return next(x for x in self._globals if x[0] == op and x[2 if op == _Op.VARIABLE else 1] == name)

    def _type(self, op: _Op, *operands: int) -> int:
        """SPIR-V forbids declaring one twice."""
        if (name := next((x[1] for x in self._globals if x[0] == op and x[2:] == operands), None)) is None:
            self._globals.append((op, name := self._new_id(), *operands))
        return name

    def _constant(self, number: int) -> int:
        self._globals.append((_Op.CONSTANT, self._type(_Op.TYPE_INT, 32, 0), name := self._new_id(), number))
        return name

    def _new_id(self) -> int:
        self._header[_BOUND] += 1
        return self._header[_BOUND] - 1
