"""Seeded fuzzers for the parsers that Niello wrote: `python tests/fuzzing.py TARGET [CASES [FIRST_SEED]]`.

A case passes if it succeeds or raises one of Niello's own errors, within bounds on CPU time and memory. The others are
printed. It runs as a process of its own, so that a crash is seen and the bounds bind nobody else.
"""

import bz2
import collections
import contextlib
import functools
import gzip
import io
import json
import lzma
import os
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np

import niello

CPU_SECONDS = 20  # For one case. The first also pays for imports.
MEMORY_BYTES = 3 << 30
VERSION_1 = Path(__file__).parent / "shipping" / "version1"

NUMBERS = [0, 1, -1, 2, 3, -2, 7, 255, 2**31 - 1, -(2**31), 2**32, 2**40, 2**63 - 1, -(2**63)]
WORDS = [str(number).encode() for number in (*NUMBERS, 2**64, 10**40)] + [b"9" * 5000, b"[" * 3000, b"a" * 200_000]
WORDS += [b"1e999", b"nan", b"-inf", b"1,5", b"1.", b"0x1F", b"007", b"null", b"{}", b"...", b"->", b"?", b"\\ud800"]
WORDS += [bytes([byte]) for byte in b"\0\t\n\r \"'#%,;:|=-.{}[]()<>\xff\xe9"]
WORDS += [word.encode() for word in ("\ufeff", "\u0661", "\u00b2", "\u00a0", "\u2028", "é")]


def mutate(data, draw):
    """A few edits to bytes, words or lines."""
    for _ in range(draw.choice([1, 1, 1, 2, 3, 6])):
        pattern = draw.choice([rb"(?s).", rb"-?\d+", rb"\w+|\W", rb".*\n?"])
        parts = [match.span() for match in re.finditer(pattern, data[:3000])] or [(0, 0)]
        (start, end), other = draw.choice(parts), data[slice(*draw.choice(parts))]
        new = draw.choice([b"", draw.randbytes(1), other, other + data[start:end], *draw.sample(WORDS, 2)])
        data = data[:start] if draw.random() < 0.03 else data[:start] + new + data[end:]
    return data


def mutate_json(value, draw):
    """Replaces or removes one part, in place."""
    places, pending = [], [value]
    while pending:
        keys = list(parent) if isinstance(parent := pending.pop(), dict) else range(len(parent))
        places += [(parent, key) for key in keys]
        pending += [parent[key] for key in keys if isinstance(parent[key], dict | list)]
    (parent, key), (other, other_key) = draw.choice(places), draw.choice(places)
    if draw.random() < 0.2:
        del parent[key]
    else:
        parent[key] = draw.choice(
            [draw.choice(NUMBERS), None, "x", 1.5, [], {}, json.loads(json.dumps(other[other_key]))]
        )


def read_graph(files, draw):
    from niello.formats.graph import read_graph

    for name, data in files.items():
        Path(name).write_bytes(data)
    graph = read_graph(next(iter(files)), weighted=draw.random() < 0.5)
    graph.adjacency(undirected=draw.random() < 0.5).check_format(full_check=True)


EDGE_LISTS = [
    b"# Nodes: 4\n0\t1\n1\t2\n2\t3\n3\t0\n",
    b'source,target,weight\nAda,"Bo, Jr",1.5\nCy,Ada,2\nAda,Di,0.25\n',
    "Roads\nfrom;to;km\nKöln;Bonn;1.234,5\nBonn;Mainz;7,5\n".encode(),
    b"1 2 {'weight': 4}\n2 3 {'weight': 0.5}\n",
    b"a -> b 1\nb -> c 2 // note\n",
]
MATRICES = [
    b"%%MatrixMarket matrix coordinate real general\n% note\n3 3 3\n1 2 1.5\n2 3 -2e3\n3 1 4\n",
    b"%%MatrixMarket matrix coordinate pattern symmetric\n4 4 2\n2 1\n4 3\n",
    b"%%MatrixMarket matrix coordinate integer skew-symmetric\n3 3 2\n2 1 5\n3 2 -7\n",
    b"%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3\n",
]


def edge_lists(draw):
    data = draw.choice(EDGE_LISTS)
    pack = draw.choice([bytes] * 9 + [lambda x: gzip.compress(x, mtime=0), bz2.compress, lzma.compress])
    data = data.decode().encode("utf-16") if draw.random() < 0.1 else data
    read_graph({"edges.txt": mutate(pack(data), draw)}, draw)


def markup_graphs(draw):
    import networkx

    graph = networkx.DiGraph([("a", "b", {"weight": 1.5}), ("b", "c", {"weight": 2.0, "kind": "x"})])
    lines = draw.choice([networkx.generate_graphml, networkx.generate_gml])(graph)
    read_graph({"g.txt": mutate("\n".join(lines).encode(), draw)}, draw)


def parquet(draw):
    import pyarrow.parquet

    table = pyarrow.table({"source": ["a", "b"], "target": [1, 2], "weight": [0.5, 2], "directed": [True, False]})
    pyarrow.parquet.write_table(table, file := io.BytesIO(), compression="none")
    data = bytearray(file.getvalue())
    for _ in range(draw.choice([1, 1, 3])):
        data[draw.randrange(len(data))] = draw.randrange(256)
    read_graph({"g.parquet": data}, draw)


def graphalytics(draw):
    files = {"g.e": b"1 2 0.5\n2 30 1.25\n30 1 2\n", "g.v": b"1\n2\n30\n44\n"}
    name = draw.choice(list(files))
    read_graph({**files, name: mutate(files[name], draw)}, draw)


def matrix_market(draw):
    read_graph({"m.mtx": mutate(draw.choice(MATRICES), draw)}, draw)


def mutated_npz(arrays, draw):
    """Damage to the zip file, to one member's bytes, or to one array."""
    victim, level, buffer = draw.choice(list(arrays)), draw.randrange(3), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            array = np.array(array)
            if (name, level) == (victim, 0):
                spoilt = np.where(np.arange(array.size).reshape(array.shape) % 2, 1, draw.choice(NUMBERS))
                array = draw.choice([spoilt, spoilt * 0.5, array[None], array.ravel()[1:], array.astype("U3"), 7])
            np.save(member := io.BytesIO(), array)
            data = mutate(member.getvalue(), draw) if (name, level) == (victim, 1) else member.getvalue()
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), data, draw.choice([0, 8, 12, 14]))
    return mutate(buffer.getvalue(), draw) if level == 2 else buffer.getvalue()


def npz_graphs(draw):
    common = {"shape": [3, 3], "data": [1.0, 2.0]}
    archives = [
        {"edges": [[0, 1], [1, 2], [2, 0]]},
        {**common, "format": b"csr", "indptr": [0, 1, 2, 2], "indices": [1, 2]},
        {**common, "format": b"coo", "row": [0, 1], "col": [1, 2]},
        {**common, "format": b"dia", "data": np.ones((1, 3)), "offsets": [1]},
        {**common, "format": b"bsr", "data": np.ones((1, 3, 3)), "indptr": [0, 1], "indices": [0]},
    ]
    read_graph({"g.npz": mutated_npz(draw.choice(archives), draw)}, draw)


def command_line(draw):
    from niello.cli import arrays

    model = collections.namedtuple("Model", "inputs")([niello.TensorInfo("x", np.dtype("f"), ("batch", "length", 4))])
    if draw.random() < 0.5:
        Path("in.npz").write_bytes(mutated_npz({"x": np.ones((1, 2, 4), "f")}, draw))
        feeds = arrays.gather_feeds(model, Path("in.npz"), [])
        assert all(isinstance(array, np.ndarray) for array in feeds.values())
    else:
        arrays.gather_feeds(model, None, [os.fsdecode(mutate(draw.choice([b"x=1,2,4", b"length=(3)"]), draw))])


def onnx_sample(draw):
    import workloads

    return draw.choice([*workloads.WORKLOADS, workloads.branching])()[0]


def onnx_bytes(draw):
    data = bytearray(onnx_sample(draw).SerializeToString())
    for _ in range(draw.randint(1, 3)):  # Most of a file is weights, and its structure is at the ends.
        data[draw.randint(-min(len(data), 200), min(len(data), 400) - 1)] = draw.choice(
            [0, 1, 255, draw.randrange(256)]
        )
    niello.load(mutate(bytes(data), draw) if draw.random() < 0.2 else bytes(data), device="reference")


def onnx_fields(draw):
    """Well-formed protobuf with wrong values."""
    from google.protobuf.message import Message

    model = onnx_sample(draw)
    places, pending, names = [], [model], ["", "Loop", "Reshape", "Split"]
    while pending:
        for field, value in (message := pending.pop()).ListFields():
            items = [value] if isinstance(value, Message | int | float | str | bytes) else list(value)
            places.append((message, field.name, value, items))
            pending += [item for item in items if isinstance(item, Message)]
            names += [item for item in items if isinstance(item, str)]
    for message, name, value, items in draw.sample(places, draw.randint(1, 2)):
        new = {int: draw.choice(NUMBERS), str: draw.choice(names), float: np.nan}.get(type(items[0]))
        if isinstance(value, bytes):
            new = np.resize(np.array(draw.sample(NUMBERS, 2)).view(np.uint8), len(value)).tobytes()
        with contextlib.suppress(ValueError):  # Protobuf refuses a number that does not fit its field.
            if new is None or draw.random() < 0.15:
                message.ClearField(name)
            elif value is items[0]:
                setattr(message, name, new)
            else:
                value[draw.randrange(len(value))] = new
    niello.load(model.SerializeToString(), device="reference")


def einsum(draw):
    from onnx_models import floats, model_of, node

    equation = draw.choice(["ij,jk->ik", "...ij,...jk", "ii,ij->j", "ij,kj->"])
    for _ in range(draw.randint(0, 3)):
        place = draw.randint(0, len(equation))
        new = draw.choice([*"ijkI ,.->1é\0", "", "...", "->"])
        equation = equation[:place] + new + equation[place + draw.randint(0, 1) :]
    feeds = {"a": floats(3, 3), "b": floats(3, 3, seed=1)}
    model = niello.load(model_of([node("Einsum", "a b", equation=equation)], feeds), device="reference")
    result, equation = model.run(feeds)["y"], equation.replace(" ", "")
    if "..." in equation.partition("->")[2] or "->" not in equation or "." not in equation:  # NumPy sums no ellipsis.
        np.testing.assert_allclose(result, np.einsum(equation, *feeds.values()), atol=1e-4)


STABLEHLO = b"""
func.func @main(%x: tensor<2x6xf32>, %i: tensor<i32>) -> tensor<3xf32> {
  %w = stablehlo.constant dense<0.5> : tensor<6x4xf32>
  %z = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<2x6xf32>, tensor<6x4xf32>) -> tensor<2x4xf32>
  %1 = stablehlo.pad %0, %z, low = [0, 1], high = [1, 0], interior = [0, 0]
    : (tensor<2x4xf32>, tensor<f32>) -> tensor<3x5xf32>
  %2 = stablehlo.dynamic_slice %1, %i, %i, sizes = [3, 2]
    : (tensor<3x5xf32>, tensor<i32>, tensor<i32>) -> tensor<3x2xf32>
  %3 = call @f(%2) : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %4 = stablehlo.reduce(%3 init: %z) applies stablehlo.add across dimensions = [1]
    : (tensor<3x2xf32>, tensor<f32>) -> tensor<3xf32>
  return %4 : tensor<3xf32>
}
func.func private @f(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = stablehlo.tanh %x : tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}
"""


def stablehlo(draw):
    import niello.stablehlo

    if draw.random() < 0.5:  # A word that changes everywhere often leaves a valid module.
        old = draw.choice([b"f32", b"i32", b"6", b"3", b"4", b"add", b"tanh", b"main", b"private", b"0.5"])
        words = b"? 0 1 2147483648 4611686018427387904 f16 bf16 i1 ui8 i4 complex<f32> index maximum subtract abs f"
        text = re.sub(rb"(?<![%\d])" + old, draw.choice(words.split()), STABLEHLO)
    else:
        text = mutate(STABLEHLO, draw)
    niello.stablehlo.load(draw.choice([text, os.fsdecode(text)]), device="reference")


def damaged_files(draw):
    """Any change at all must be refused, in a saved model or in a cache entry."""
    from niello.runtime.storage import archive

    original = (VERSION_1 / "onnx.niello").read_bytes()
    place = draw.randrange(32)
    data = draw.choice([mutate(original, draw), original[:place] + draw.randbytes(1) + original[place + 1 :]])
    if data == original or draw.random() < 0.03:
        niello.load(original, device="reference", trusted=True)
    else:
        (path := Path("m.niello")).write_bytes(data)
        draw.choice([niello.load, archive.read])(path)
        raise AssertionError("damage went unnoticed")


def resealed_files(draw):
    """Wrong contents under a right checksum. The code is left out, since it is trusted."""
    from niello.runtime.storage import container

    kind = draw.choice(["onnx", "aten"])
    with (VERSION_1 / f"{kind}.niello").open("rb") as file:
        contents, blobs = container.read(file, "")
    contents["code"], text = None, contents["graph"]["text"]
    if draw.random() < 0.5:
        mutate_json(contents, draw)
    elif kind == "aten":
        mutate_json(graph := json.loads(blobs[text].tobytes()), draw)
        blobs[text] = json.dumps(graph).encode()
    else:
        blobs[text] = mutate(blobs[text].tobytes(), draw)
    niello.load(b"".join(container.pieces(contents, blobs)), device="reference", trusted=True)


def perf_db(draw):
    from niello.compiler.backends.cpu.backend import BACKEND as CPU
    from niello.compiler.search.perfdb import parse_bucket
    from niello.tuning import PerfDb

    entry = {
        "target": "t",
        "signature": "s",
        "bucket": "1,128",
        "solver": "elementwise",
        "config": "vectors=2,block=512",
    }
    text = mutate(f"# Niello perf-db, version 1\n{json.dumps(entry)}\n".encode(), draw).decode(errors="replace")
    Path("perf.db").unlink(missing_ok=True)
    (database := PerfDb("perf.db")).import_text(text)
    for line in database.export_text().splitlines()[1:]:
        parse_bucket(json.loads(line)["bucket"])
        CPU.solver("elementwise").parse_config(json.loads(line)["config"])


@functools.cache
def language_model_files():
    import vocabularies

    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stderr(io.StringIO()):
        folder, model = Path(name), vocabularies.decoder(num_hidden_layers=1)
        vocabularies.write_folder(folder, vocabularies.tokenizer_of("llama-bpe"), model)
        for kind in ("sentencepiece", "qwen2"):
            vocabularies.write_file(folder / f"{kind}.gguf", kind, model)
        return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def gguf_headers(draw):
    """Damage among the first settings, or among the last ones and the table of tensors."""
    data = bytearray(language_model_files()[draw.choice(["sentencepiece.gguf", "qwen2.gguf"])])
    names = [match.span() for match in re.finditer(rb"GGUF|(general|llama|tokenizer)\.[\w.]+|\.weight", data)]
    place, size = draw.choice(names)[1] + draw.choice([-1, 0, 4, 4, 8, 12, 20, 24]), draw.choice([1, 4, 8])
    data[place : place + size] = (draw.choice(NUMBERS) % 256**size).to_bytes(size, "little")
    Path("m.gguf").write_bytes(data[: draw.randrange(len(data))] if draw.random() < 0.05 else data)
    list(niello.llm.load("m.gguf", device="reference").generate("Rome, é", max_tokens=1))


def checkpoint_folders(draw):
    files = dict(language_model_files())
    name = draw.choice([name for name in files if name.endswith(".json")])
    contents = json.loads(files[name])
    bulk = {key: contents["model"].pop(key) for key in ("vocab", "merges")} if name == "tokenizer.json" else {}
    mutate_json(bulk if bulk and draw.random() < 0.2 else contents, draw)
    if bulk and isinstance(contents.get("model"), dict):
        contents["model"] |= bulk
    for each, data in (files | {name: json.dumps(contents).encode()}).items():
        Path(each).write_bytes(data)
    list(niello.llm.load(".", device="reference").generate("Rome, é", max_tokens=1))


TARGETS = [edge_lists, graphalytics, matrix_market, npz_graphs, command_line, onnx_bytes, onnx_fields, einsum]
TARGETS += [markup_graphs, parquet, stablehlo, damaged_files, resealed_files, perf_db, gguf_headers, checkpoint_folders]


class Hang(BaseException):
    pass


def fuzz(target, seeds):
    """How many cases were accepted and refused, and the seeds of the others by what went wrong."""

    def stop(*_):
        raise Hang

    signal.signal(signal.SIGPROF, stop)
    counts, faults = collections.Counter(), collections.defaultdict(list)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            target(random.Random(seed))
            counts["accepted"] += 1
        except niello.NielloError:
            counts["refused"] += 1
        except (Exception, Hang) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if f"{os.sep}niello{os.sep}" in frame.filename] or frames
            where = f"{type(error).__name__} at {Path(own[-1].filename).name}:{own[-1].lineno}"
            faults[where].append((seed, str(error)[:100]))
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return counts, {where: cases[:2] for where, cases in faults.items()}


def main(name, cases="1000", first="0"):
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    (target,) = (target for target in TARGETS if target.__name__ == name)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        counts, faults = fuzz(target, range(int(first), int(first) + int(cases)))
    print(json.dumps({**counts, "faults": faults}))


if __name__ == "__main__":
    main(*sys.argv[1:])
