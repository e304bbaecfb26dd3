"""What docs/limits.md states: just within a limit works, and far past it is refused before any real work."""

import bz2
import io
import itertools
import lzma
import zipfile

import numpy as np
import pytest
from onnx import helper
from onnx_models import assert_close, floats, graph_of, model_of, node
from processes import run_script

import niello
from niello.formats.graph import read_graph

X = floats(3)


def calling(levels, calls):
    """Each function calls the next so many times, and the last negates."""

    def body(level):
        names = ["x", *(f"t{k}" for k in range(calls - 1)), "y"]
        return [helper.make_node(f"f{level}", [a], [b], domain="own") for a, b in itertools.pairwise(names)]

    model = model_of(body(0), {"x": X})
    model.opset_import.append(helper.make_opsetid("own", 1))
    for level in range(levels):
        nodes = body(level + 1) if level + 1 < levels else [node("Neg", "x")]
        model.functions.append(helper.make_function("own", f"f{level}", ["x"], ["y"], nodes, model.opset_import))
    return model


def branching(levels):
    """Built in place, since protobuf's own copying stops at 100 messages."""
    model = model_of([node("Neg", "x", "y")], {"x": X, "flag": np.array(True)})
    current = model.graph.node[0]
    for level in range(levels):
        other, inner = graph_of([node("Abs", "x", f"e{level}")]), graph_of([node("Neg", "x", f"t{level}")])
        current.CopyFrom(node("If", "flag", current.output[0], else_branch=other, then_branch=inner))
        current = current.attribute[1].g.node[0]
    return model


def test_onnx_functions():
    assert_close(niello.load(calling(48, 1), device="reference").run({"x": X})["y"], -X)
    with pytest.raises(niello.UnsupportedError, match="48 levels"):
        niello.load(calling(2000, 1))
    with pytest.raises(niello.UnsupportedError, match="1000000 operations"):
        niello.load(calling(40, 2))


def test_onnx_subgraphs():
    assert_close(
        niello.load(branching(30).SerializeToString(), device="reference").run({"x": X, "flag": True})["y"], -X
    )
    for source in (branching(1000), branching(40).SerializeToString()):
        with pytest.raises(niello.NielloError, match="nest"):
            niello.load(source)


def test_loops_that_unroll_within_each_other():
    nodes = [node("Concat", "s0 s0", "c", axis=0), node("Slice", "c zero three", "r0")]
    for level in range(4):
        inner = "s" + str(level + 1) if level < 3 else "x"
        nodes += [
            node("Identity", f"go{level}", f"on{level}"),
            node("SequenceInsert", f"q{level} r{level}", f"n{level}"),
        ]
        state = {f"i{level}": (np.int64, []), f"go{level}": (bool, []), f"s{level}": X, f"q{level}": X}
        body = graph_of(nodes, state, outputs=f"on{level} r{level} n{level}")
        nodes = [
            node("SequenceEmpty", "", f"e{level}"),
            node("Loop", f"rounds _ {inner} e{level}", f"r{level + 1} l{level}", body=body),
        ]
    model = model_of(nodes, {"x": X}, {"rounds": 1000, "zero": [0], "three": [3]}, outputs="r4")
    with pytest.raises(niello.UnsupportedError, match="1000000 operations"):
        niello.load(model)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_shapes(device):
    x = floats(*[1] * 30, 2, 3)
    assert_close(niello.load(model_of([node("Neg", "x")], {"x": x}), device=device).run({"x": x})["y"], -x)
    with pytest.raises(niello.UnsupportedError, match="limit of 32"):
        niello.load(model_of([node("Neg", "x")], {"x": (np.float32, [1] * 33)}), device=device)
    with pytest.raises(niello.UnsupportedError, match="limit of 32"):
        niello.load(model_of([node("Reshape", "x to")], {"x": X}, {"to": [1] * 500 + [3]}), device=device)
    with pytest.raises(niello.ShapeError, match=r"2\^59"):
        niello.load(model_of([node("Expand", "x to")], {"x": X}, {"to": [2**40, 2**40, 3]}), device=device)


def test_stablehlo_nesting():
    pytest.importorskip("jax")
    script = """
        import niello.stablehlo

        def function(name, callee):
            calls = "".join(f"%{k + 1} = call @{callee}(%{k}) : (tensor<f32>) -> tensor<f32>\\n" for k in range(2))
            return f"func.func @{name}(%0: tensor<f32>) -> tensor<f32> {{ {calls} return %2 : tensor<f32> }}\\n"

        doubling = function("main", "f0") + "".join(function(f"f{k}", f"f{k + 1}") for k in range(40))
        doubling += "func.func @f40(%0: tensor<f32>) -> tensor<f32> { return %0 : tensor<f32> }"
        for text in (doubling, "module {" * 200_000, "module attributes {a.b = " + "[" * 200_000):
            try:
                niello.stablehlo.load(text)
            except niello.NielloError as error:
                print(str(error).rpartition("limit of ")[2])
    """
    assert run_script(script).splitlines() == ["1000000 operations", "200", "200"]


def test_a_compressed_file_that_unpacks_to_gigabytes(tmp_path):
    for name, compress in (("g.txt.bz2", bz2.compress), ("g.txt.xz", lzma.compress)):
        (tmp_path / name).write_bytes(compress(b"1 2\n" * 2**19) * 1000)
        with pytest.raises(niello.FormatError, match="unpacks to more than the limit"):
            read_graph(tmp_path / name)


def test_an_array_that_claims_more_than_it_holds(tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<i8", "fortran_order": False, "shape": (2**40, 2)}
    )
    with zipfile.ZipFile(tmp_path / "g.npz", "w") as archive:
        archive.writestr("edges.npy", header.getvalue())
    with pytest.raises(niello.FormatError, match="too short for int64"):
        read_graph(tmp_path / "g.npz")
