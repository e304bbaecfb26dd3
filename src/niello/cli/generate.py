"""`niello generate`: one reply from a language model, or a chat with it."""

from __future__ import annotations

import contextlib
import io
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import niello
from niello.cli.models import DeviceName, Threads, Weights
from niello.errors import ArgumentError

if TYPE_CHECKING:
    from niello.llm import Reply

Messages = list[dict[str, str]]

_MOST_PIPED_BYTES = 1 << 26
_ENDINGS = {"max_tokens": "; stopped by --max-tokens", "context": "; stopped as the context is full"}


def generate(
    source: Annotated[
        str, typer.Argument(metavar="MODEL", help="A .gguf file, a folder of safetensors, or hf://owner/repo.")
    ],
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="Default: standard input, or on a terminal a chat.")
    ] = None,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Continue the prompt as it is, with no chat template.")] = False,
    max_tokens: Annotated[int | None, typer.Option(help="Of a reply. Default: until it ends.")] = None,
    temperature: Annotated[
        float | None, typer.Option(help="Default: 0, or 1 with --top-k, --top-p, --min-p or --seed.")
    ] = None,
    top_k: Annotated[int | None, typer.Option(help="Choose among so many of the likeliest tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Choose among the likeliest that have this share.")] = None,
    min_p: Annotated[float | None, typer.Option(help="Drop tokens below this share of the likeliest's.")] = None,
    repetition_penalty: Annotated[float | None, typer.Option(help="Above 1, it discourages repeats.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End the reply before this text; may be repeated.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the sampling repeatable.")] = None,
    weights: Weights = None,
    device: DeviceName = "cpu",
    threads: Threads = None,
) -> None:
    """Stream a language model's reply, or chat with it."""
    from niello.llm.draft import Request

    options: Any = {"max_tokens": max_tokens, "temperature": temperature, "top_k": top_k, "top_p": top_p}
    options |= {"min_p": min_p, "repetition_penalty": repetition_penalty, "stop": stop, "seed": seed}
    Request(options)  # Before any download.
    if raw and system is not None:
        raise ArgumentError("--system needs the chat template, so it cannot go with --raw")
    if prompt is None and not sys.stdin.isatty():
        prompt = _piped_text()
    model = niello.llm.load(source, device=device, threads=threads, weights=weights)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    is_chat = system is not None or (not raw and model.has_chat_template)

    def answer(messages: Messages) -> Reply:
        return model.chat(messages, **options) if is_chat else model.generate(str(messages[-1]["content"]), **options)

    opening = [] if system is None else [{"role": "system", "content": system}]
    if prompt is None:
        _converse(answer, opening)
    else:
        _show(answer([*opening, {"role": "user", "content": prompt}]))


def _piped_text() -> str:
    if len(data := sys.stdin.buffer.read(_MOST_PIPED_BYTES + 1)) > _MOST_PIPED_BYTES:
        raise ArgumentError(f"standard input has more than the limit of {_MOST_PIPED_BYTES >> 20} MiB")
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeError as error:
        raise ArgumentError(f"standard input is not text in UTF-8: {error}") from None
    if not text.strip():
        raise ArgumentError("there is no prompt: give one as an argument, or on standard input")
    return text


def _converse(answer: Callable[[Messages], Reply], opening: Messages) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  It gives `input` its editing keys.

    print("/clear starts again, Ctrl-C stops a reply, and Ctrl-D leaves.", file=sys.stderr)
    history = opening
    while True:
        try:
            line = input("> ")
        except EOFError:
            print()
            return
        if line.strip() == "/clear":
            history = opening
        elif line.strip():
            asked = [*history, {"role": "user", "content": line}]
            try:
                history = [*asked, {"role": "assistant", "content": _show(answer(asked))}]
            except KeyboardInterrupt:
                print()
            except ArgumentError as error:
                print(f"niello: {error}", file=sys.stderr)


def _show(reply: Reply) -> str:
    """Reading the prompt gives the first token, so the rate is of those after the first piece."""
    start, first, early = time.perf_counter(), 0.0, 0
    pieces: list[str] = []
    with contextlib.closing(reply):
        for piece in reply:
            if not pieces:
                first, early = time.perf_counter(), len(reply.tokens)
            pieces.append(piece)
            print(piece, end="", flush=True)
    end, count = time.perf_counter(), len(reply.tokens)
    rate = (count - early) / (end - first) if pieces and count > early else count / (end - start)
    print(flush=True)
    waited = f"{len(reply.prompt):,} of prompt in {(first or end) - start:.2f} s"
    print(
        f"{count:,} tokens at {rate:.1f} tokens/s, after {waited}{_ENDINGS.get(str(reply.ending), '')}", file=sys.stderr
    )
    return "".join(pieces)
