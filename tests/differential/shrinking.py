"""Makes a failing case small."""

import re
import time

from differential.trials import Sandbox

_ASSIGNMENT = re.compile(r"(\s*)(\w+) = (.*)")


def shrink(generator, programs, device, failure, seconds):
    """The fewest and shortest programs found that fail in the same way, and their failure."""
    deadline = time.monotonic() + seconds
    with Sandbox(generator) as sandbox:

        def fails(candidate):
            nonlocal failure
            if time.monotonic() > deadline:
                return False
            found = sandbox.trial(candidate, device).failure
            if found is None or found.kind != failure.kind:
                return False
            failure = found
            return True

        alone = [programs[failure.program]]
        programs = alone if fails(alone) else _without_parts(programs, fails)
        for number in range(len(programs)):
            before, after = programs[:number], programs[number + 1 :]
            programs[number] = _shortest(programs[number], lambda lines, a=before, b=after: fails([*a, lines, *b]))
    return programs, failure


def _shortest(lines, fails):
    while (shorter := _bypassed(_without_parts(lines, fails), fails)) != lines:
        lines = shorter
    return lines


def _without_parts(items, fails):
    """From the end, so that what only a dropped line read goes in the same pass."""
    items, length = list(items), max(len(items) // 2, 1)
    while length:
        for end in range(len(items), 0, -length):
            if (candidate := items[: max(end - length, 0)] + items[end:]) and fails(candidate):
                items = candidate
        length //= 2
    return items


def _bypassed(lines, fails):
    defined = {match[2] for match in map(_ASSIGNMENT.fullmatch, lines) if match}
    for number, line in reversed(list(enumerate(lines))):
        if match := _ASSIGNMENT.fullmatch(line):
            indent, name, value = match.groups()
            for operand in dict.fromkeys(word for word in re.findall(r"\w+", value) if word in defined - {value}):
                if fails(candidate := [*lines[:number], f"{indent}{name} = {operand}", *lines[number + 1 :]]):
                    lines = candidate
                    break
    return lines
