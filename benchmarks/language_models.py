"""Language models beside llama.cpp: `python -m benchmarks.language_models [--llama-bench PROGRAM] [MODEL ...]`.

The peer needs GGUF files, and is to be built for this CPU.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

import niello.llm
from niello.cli.console import print_table
from niello.llm.session import Batch
from niello.runtime.devices.cpu import limits, target

THREADS, PROMPT, REPLY, DEPTH, BATCH = 2, 256, 32, 2048, 8
START = """
import resource, sys, time, niello.llm
next(niello.llm.load(sys.argv[1], threads=2).generate("Once upon a time", temperature=0))
print(time.time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def rate(tokens: int, call: Callable[[], object], rounds: int) -> float:
    """Tokens a second in the best run, as the peer gets."""
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return tokens / min(seconds)


def ours(model: niello.llm.LanguageModel, is_deep: bool, rounds: int) -> dict[str, float]:
    session, tokens = model.session(), np.random.default_rng(0).integers(0, 1000, DEPTH)

    def run(kept: int, pieces: np.ndarray) -> None:
        session.truncate(kept)
        for piece in pieces:
            session.feed(piece)

    rates = {"prompt": rate(PROMPT, lambda: run(0, tokens[None, :PROMPT]), rounds)}
    rates["decoding"] = rate(REPLY, lambda: run(0, tokens[:REPLY, None]), rounds)
    batch = Batch([session] * BATCH)
    rates["batch"] = rate(8 * BATCH, lambda: [batch.feed(tokens[:BATCH]) for _ in range(8)], rounds)
    if is_deep:
        run(0, tokens[None])
        rates["deep"] = rate(REPLY, lambda: run(DEPTH, tokens[:REPLY, None]), rounds)
    return rates


def theirs(program: str, path: str, is_deep: bool, rounds: int) -> dict[str, float]:
    """The best run at the best settings."""
    command = [program, "-m", path, *f"-t {THREADS} -fa on,off --repack 1,0 -n {REPLY} -r {rounds} -o json".split()]
    rates: dict[str, float] = {}
    for options in [["-p", str(PROMPT)], ["-p", "0", "-d", str(DEPTH)]][: 1 + is_deep]:
        for row in json.loads(subprocess.run([*command, *options], capture_output=True, check=True).stdout):
            name = "deep" if row["n_depth"] else "prompt" if row["n_prompt"] else "decoding"
            rates[name] = max(rates.get(name, 0), *row["samples_ts"])
    return rates


def starts(source: str) -> list[str]:
    """The time to the first token and the peak memory, from an empty cache and then from a warm one."""
    cells = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            start, environment = time.time(), {**os.environ, "NIELLO_CACHE_DIR": cache}
            end, peak = subprocess.check_output([sys.executable, "-c", START, source], env=environment).split()
            cells += [f"{float(end) - start:.2f} s", f"{int(peak) * 1024 / 1e6:.0f} MB"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["hf://HuggingFaceTB/SmolLM2-135M-Instruct"])
    parser.add_argument("--llama-bench")
    parser.add_argument("--deep", nargs="*", help=f"those that also decode after {DEPTH} tokens; default: the first")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    # A child's peak memory starts from its parent's, so these come first.
    first_tokens = [[os.path.basename(source), *starts(source)] for source in options.models]
    print_table([["model", "cold", "peak", "warm", "peak"], *first_tokens])
    print(f"\n{target.host().name}, {THREADS} threads, {limits.bandwidth(THREADS) / 1e9:.0f} GB/s. Tokens a second.")
    table, ratios = [["model", "job", "Niello", "llama.cpp", "ratio", ""]], {"prompt": [], "decoding": []}
    for source in options.models:
        model = niello.llm.load(source, threads=THREADS)
        is_deep = source in (options.models[:1] if options.deep is None else options.deep)
        own = ours(model, is_deep, options.rounds)
        peer = theirs(options.llama_bench, source, is_deep, options.rounds) if options.llama_bench else {}
        notes = {"batch": f"{own['batch'] / own['decoding']:.1f}x one prompt"}
        if os.path.isfile(source):
            notes["decoding"] = f"{own['decoding'] * os.path.getsize(source) / 1e9:.0f} GB/s of the file"
        for job, tokens in own.items():
            compared = [f"{peer[job]:.1f}", f"{tokens / peer[job]:.2f}x"] if job in peer else ["", ""]
            table.append([os.path.basename(source), job, f"{tokens:.1f}", *compared, notes.get(job, "")])
            if job in peer:
                ratios["prompt" if job == "prompt" else "decoding"].append(tokens / peer[job])
    print_table(table)
    for job, found in ratios.items():
        if found:
            print(f"geometric mean for {job}: {statistics.geometric_mean(found):.2f}x")


if __name__ == "__main__":
    main()
