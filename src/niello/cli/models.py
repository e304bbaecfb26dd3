"""The commands that take a model."""

from __future__ import annotations

import functools
import importlib.util
import math
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import niello
from niello import files, settings
from niello.cli import arrays, language, peers
from niello.cli.console import milliseconds, print_table
from niello.errors import ArgumentError
from niello.ir.dtypes import HALF_FLOATS, Array
from niello.loading import is_checkpoint, locate
from niello.runtime.comparison import worst_difference
from niello.runtime.devices.cpu.device import default_threads

if TYPE_CHECKING:
    from niello.engine.model.explanation import Explanation

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="An .onnx, .niello or .mlir file, or hf://owner/repo[/path].")
]
AnyModel = Annotated[
    str, typer.Argument(metavar="MODEL", help="Whatever `niello run` or `niello generate` takes as its model.")
]
Inputs = Annotated[Path | None, typer.Option(help="An .npz file with an array for each input. Default: made up.")]
Shapes = Annotated[
    list[str] | None, typer.Option(metavar="NAME=1,128", help="The shape of a made-up input, or a free size's value.")
]
Threads = Annotated[int | None, typer.Option(help="Default: NIELLO_THREADS, or else the cores available.")]
DeviceName = Annotated[str, typer.Option(help="cpu, gpu or reference.")]
Weights = Annotated[
    str | None, typer.Option(help="q8_0 or q4_0 quantises a 16-bit language model as it loads. Default: as stored.")
]


def info(source: AnyModel) -> None:
    """List a model's inputs and outputs without compiling."""
    path = locate(source, kind="any")
    if is_checkpoint(path):
        language.describe(path)
        return
    model = niello.load(path, device="reference")
    ends = {"input": model.inputs, "output": model.outputs}
    print_table([(end, x.name, x.dtype, f"[{', '.join(map(str, x.shape))}]") for end in ends for x in ends[end]])


def run(
    source: ModelArgument,
    inputs: Inputs = None,
    shape: Shapes = None,
    output: Annotated[Path | None, typer.Option(help="Write the outputs to this .npz file.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Compare with the reference device.")] = False,
    device: DeviceName = "cpu",
    threads: Threads = None,
) -> None:
    """Run a model once."""
    path = locate(source)  # Once, so that both devices get the same model though a branch or a link moves.
    model = niello.load(path, device=device, threads=threads)
    _check_output(output, model, inputs)
    feeds = arrays.gather_feeds(model, inputs, shape or [])
    start = time.perf_counter()
    results = model.run(feeds)
    seconds = time.perf_counter() - start
    rows = [("input", name, array.dtype, list(array.shape), "") for name, array in feeds.items()]
    print_table(rows + [("output", name, x.dtype, list(x.shape), _summary(x)) for name, x in results.items()])
    print(f"ran in {milliseconds(seconds)}{arrays.remark(feeds, inputs)}")
    if output:
        arrays.write(output, results, _files_read(model, inputs))
    if verify:
        check(results, niello.load(path, device="reference").run(feeds))


def compile_(
    source: ModelArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: the model's name with .niello, in this folder.")
    ] = None,
    inputs: Annotated[Path | None, typer.Option(help="An .npz file of inputs to run once before saving.")] = None,
    shape: Shapes = None,
    precision: Annotated[str | None, typer.Option(help="f32 or bf16.")] = None,
    device: DeviceName = "cpu",
) -> None:
    """Compile a model into one file that loads with no compiling."""
    path = locate(source)
    output = files.expanded(output or f"{path.stem}.niello")
    model = niello.load(path, device=device, precision=precision)
    files.check_output(output, [settings.perf_db_path(), *filter(None, [inputs])])  # `save` spares the model.
    if inputs or shape:
        model.run(arrays.gather_feeds(model, inputs, shape or []))  # These may need a plan of their own.
    model.save(output)
    print(f"wrote {output} ({output.stat().st_size / 1e6:.2f} MB)", file=sys.stdout if output.is_file() else sys.stderr)


def check(results: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    """Say whether `results` match the reference's, and exit with status 1 if not."""
    tolerance, difference = _tolerance(expected), worst_difference(results, expected)
    verdict = (
        f"the reference: the largest error is {difference:.1e} of the largest value, and {tolerance:.0e} is allowed"
    )
    if difference > tolerance:
        print(f"niello: the results differ from {verdict}", file=sys.stderr)
        raise typer.Exit(1)
    print(f"verified against {verdict}")


def bench(
    source: AnyModel,
    against: Annotated[
        str | None, typer.Option(help="onnxruntime, openvino or both. Default: those installed.")
    ] = None,
    inputs: Inputs = None,
    shape: Shapes = None,
    threads: Threads = None,
    rounds: Annotated[int, typer.Option(min=1, help="How many bursts of calls each runtime gets.")] = 9,
    device: DeviceName = "cpu",
    weights: Weights = None,
) -> None:
    """Time a model beside other runtimes. A language model is timed alone, in tokens a second."""
    names = list(peers.PEERS) if against is None else [name.strip() for name in against.split(",") if name.strip()]
    if unknown := [name for name in names if name not in peers.PEERS]:
        raise ArgumentError(f"--against takes {' and '.join(peers.PEERS)}, not {unknown[0]!r}")
    path = locate_any(source, weights, inputs=inputs, against=against)
    if is_checkpoint(path):
        sizes = language.sizes(shape or [])
        decoder = niello.llm.load(path, device=device, threads=threads, weights=weights)
        print(f"{threads or default_threads()} threads" if device == "cpu" else device, "on made-up tokens", sep=", ")
        language.bench(decoder, rounds, **sizes)
        return
    model = niello.load(path, device=device, threads=threads)
    feeds = arrays.gather_feeds(model, inputs, shape or [])
    results = model.run(feeds)
    threads = model._placement[1] or default_threads()
    calls = {"niello": functools.partial(model.run, feeds)}
    differences = {}
    for name in names:
        if importlib.util.find_spec(name) is None:
            print(f"{name} is not installed")
            continue
        try:
            peer = functools.partial(peers.PEERS[name](path, threads), feeds)
            theirs = peer()
            differences[name] = (
                worst_difference(results, {x: theirs[x] for x in results})
                if theirs.keys() >= results.keys()
                else math.inf
            )
        except Exception as error:  # A peer's errors have no common base.
            print(f"{name} cannot run this model: {' '.join(str(error).split())[:300]}")
        else:
            calls[name] = peer  # type: ignore[assignment]
    seconds, remark = peers.race(calls, rounds), arrays.remark(feeds, inputs)
    print(f"{threads} threads; " + ", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items()) + remark)
    rows = [
        ["runtime", "time", "its time / Niello's", "difference"],
        ["niello" if device == "cpu" else f"niello ({device})", milliseconds(seconds["niello"]), "", ""],
    ]
    tolerance = _tolerance(results)
    for name, difference in differences.items():
        ratio = f"{seconds[name] / seconds['niello']:.2f}x" if difference <= tolerance else "none"
        rows.append([name, milliseconds(seconds[name]), ratio, f"{difference:.1e}"])
    print_table(rows)
    if others := [name for name, difference in differences.items() if difference > tolerance]:
        allowed = f"by more than {tolerance:.0e} of the largest value, so there is no ratio"
        print(f"Niello's outputs disagree with those of {' and '.join(others)} {allowed}")


def explain(
    source: AnyModel,
    html: Annotated[Path | None, typer.Option(help="Also draw the graph, with its IR, in this web page.")] = None,
    ir: Annotated[
        str | None,
        typer.Option(metavar="STAGE", help="graph, optimized, signature, payload, schedule, scheduled, llvm or asm."),
    ] = None,
    inputs: Inputs = None,
    shape: Shapes = None,
    threads: Threads = None,
    device: DeviceName = "cpu",
    weights: Weights = None,
) -> None:
    """Show a model's fused kernels and their times, or its IR."""
    path, is_timed = locate_any(source, weights, inputs=inputs), ir is None or html is not None
    if is_checkpoint(path):
        sizes = {"tokens": 1} | language.sizes(shape or [])
        decoder = niello.llm.load(path, device=device, threads=threads, weights=weights)
        explanation, note = decoder.explain(**sizes) if is_timed else decoder.explain(), "\ntimed on made-up tokens"
    else:
        model = niello.load(path, device=device, threads=threads)
        _check_output(html, model, inputs)
        explanation, note = _timed(model, inputs, shape or []) if is_timed else (model.explain(), "")
    text = f"{explanation}{note}" if ir is None else explanation.ir(ir)
    if html:
        explanation.title = source
        explanation.save_html(html)
    print(text)


def _timed(model: niello.Model, inputs: Path | None, shapes: list[str]) -> tuple[Explanation, str]:
    """With a note to follow it."""
    try:
        feeds = arrays.gather_feeds(model, inputs, shapes)
        return model.explain(feeds), f"\ntimed{remark}" if (remark := arrays.remark(feeds, inputs)) else ""
    except niello.NielloError as error:
        if inputs or shapes:
            raise
        return model.explain(), f"\nnot timed, as it did not run on made-up inputs: {error}"


def locate_any(source: str, weights: str | None, **only_for_graphs: object) -> Path:
    path = locate(source, kind="any")
    if not is_checkpoint(path) and weights:
        raise ArgumentError("--weights is only for a language model in GGUF or safetensors")
    if is_checkpoint(path) and (given := [name for name, value in only_for_graphs.items() if value]):
        raise ArgumentError(f"--{given[0]} does not go with a language model in GGUF or safetensors")
    return path


def _check_output(output: Path | None, model: niello.Model, inputs: Path | None) -> None:
    if output:
        files.check_output(output, [*_files_read(model, inputs), settings.perf_db_path()])


def _files_read(model: niello.Model, inputs: Path | None) -> list[Path]:
    return [*model._files, inputs] if inputs else [*model._files]


def _tolerance(outputs: Mapping[str, Array]) -> float:
    return 1e-2 if any(array.dtype in HALF_FLOATS for array in outputs.values()) else 1e-4


def _summary(array: Array) -> str:
    if array.size <= 4:
        return str(array.tolist())
    return (
        f"{array.sum()} true" if array.dtype == bool else f"min {float(array.min()):.4g}, max {float(array.max()):.4g}"
    )
