"""How long ten million edges among a million vertices take to go from a file to a matrix."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from niello.cli.console import print_table
from niello.formats.graph import read_graph

VERTICES, EDGES = 1_000_000, 10_000_000


def main() -> None:
    rng = np.random.default_rng(0)
    ends = [pa.array(rng.integers(1, VERTICES + 1, EDGES)) for _ in range(2)]
    names = [pc.binary_join_element_wise("user_", end.cast(pa.string()), "") for end in ends]
    weights = pa.array(np.round(rng.random(EDGES) * 10, 3))
    banner = f"%%MatrixMarket matrix coordinate real general\n{VERTICES} {VERTICES} {EDGES}\n"
    files = {
        "numbered edge list": ("", ends, "\t"),
        "Matrix Market, with weights": (banner, [*ends, weights], " "),
        "CSV with names and weights": ("source,target,weight\n", [*names, weights], ","),
    }
    rows = [["file", "size", "time"]]
    with tempfile.TemporaryDirectory() as folder:
        for kind, (header, columns, separator) in files.items():
            with (path := Path(folder, "graph")).open("wb") as file:
                file.write(header.encode())
                options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
                pyarrow.csv.write_csv(pa.table(columns, names=list("abc")[: len(columns)]), file, options)
            start = time.perf_counter()
            read_graph(path).adjacency()
            rows.append([kind, f"{path.stat().st_size / 1e6:.0f} MB", f"{time.perf_counter() - start:.1f} s"])
    print_table(rows)
