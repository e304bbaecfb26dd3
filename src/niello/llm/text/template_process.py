"""A script that renders one chat template. Jinja's sandbox keeps a template from Python, but not from time or memory.

Its arguments are the limits on seconds, bytes and characters, and then where to import from.
"""

from __future__ import annotations

import contextlib
import json
import resource
import sys
import time
from typing import Any

_LONGEST_MESSAGE = 500


def render(source: str, variables: dict[str, object], most_characters: int) -> str:
    from jinja2 import TemplateError, ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` only marks the assistant's part for training."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: parser.Parser) -> nodes.Node:
            next(parser.stream)
            return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))

    def raise_exception(message: str) -> None:
        raise TemplateError(message)

    def tojson(value: object, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
        """Jinja's own escapes HTML and sorts the keys."""
        return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals |= {"raise_exception": raise_exception, "strftime_now": lambda form: time.strftime(form)}
    if len(text := environment.from_string(source).render(variables)) > most_characters:
        raise OverflowError(f"it writes more than {most_characters:,} characters")
    return text


def main() -> None:
    seconds, memory, characters = map(int, sys.argv[1:4])
    sys.path[:] = sys.argv[4:]
    from jinja2.exceptions import SecurityError, TemplateSyntaxError

    seconds += int(time.process_time())  # Starting is slow under emulation.
    for kind, limit in {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: seconds, resource.RLIMIT_DATA: memory}.items():
        with contextlib.suppress(ValueError):  # It has a lower one already.
            resource.setrlimit(kind, (limit, limit))
    source, variables = json.load(sys.stdin)
    try:
        answer = "text", render(source, variables, characters)
    except MemoryError:
        answer = "fault", f"it needs more than {memory >> 20} MiB"
    except TemplateSyntaxError as error:
        answer = "fault", f"line {error.lineno}: {error.message!s:.{_LONGEST_MESSAGE}}"
    except Exception as error:
        is_fault = isinstance(error, SecurityError | OverflowError | RecursionError | SyntaxError)
        answer = "fault" if is_fault else "refusal", f"{error!s:.{_LONGEST_MESSAGE}}"
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
