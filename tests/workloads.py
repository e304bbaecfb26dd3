"""Small models that between them reach every solver, each with the feeds to try it on."""

import numpy as np
from onnx_models import code, floats, graph_of, model_of, node

F32 = np.float32


def dense_layer(depth=19, columns=37):
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b", "s"), node("Gelu", "s")]
    constants = {"w": floats(depth, columns) / F32(depth**0.5), "b": floats(columns)}
    model = model_of(nodes, {"x": (F32, ["rows", depth])}, constants, opset=20)
    return model, [{"x": floats(rows, depth)} for rows in (1, 7, 131)]


def attention():
    nodes = [
        node("Transpose", "k", "t", perm=[0, 2, 1]),
        node("MatMul", "q t", "s"),
        node("Softmax", "s", "p"),
        node("MatMul", "p k"),
    ]
    model = model_of(nodes, dict.fromkeys("qk", (F32, [2, "length", 9])))
    return model, [{"q": floats(2, n, 9), "k": floats(2, n, 9, seed=1)} for n in (1, 5, 67)]


def convolutions():
    nodes = [
        node("Conv", "x w b", "c", pads=[1] * 4, strides=[2, 2]),
        node("Relu", "c", "r"),
        node("Conv", "r d", "e", pads=[1] * 4, group=21),
        node("MaxPool", "e", kernel_shape=[3, 3], pads=[1] * 4),
    ]
    constants = {"w": floats(21, 3, 3, 3) / 5, "b": floats(21), "d": floats(21, 1, 3, 3) / 3}
    model = model_of(nodes, {"x": (F32, ["batch", 3, 9, "width"])}, constants)
    return model, [{"x": floats(batch, 3, 9, width)} for batch, width in ((1, 1), (3, 37))]


def embedding():
    nodes = [node("Gather", "table ids", "rows"), node("LayerNormalization", "rows gain")]
    model = model_of(nodes, {"table": (F32, ["words", "width"]), "ids": (np.int64, ["n"]), "gain": (F32, ["width"])})
    ids = np.array([4, 0, -1, 2, 4])
    return model, [{"table": floats(5, width), "ids": ids, "gain": floats(width)} for width in (3, 17, 70)]


def mixed_types():
    nodes = [
        node("Cast", "bytes", "a", to=code(F32)),
        node("Cast", "halves", "b", to=code(F32)),
        node("Tanh", "b", "t"),
        node("Where", "flags a t", "w"),
        node("Cast", "w", "y", to=code(np.float64)),
        node("Less", "w b", "z"),
    ]
    types = {"bytes": np.int8, "halves": np.float16, "flags": bool}
    model = model_of(nodes, {name: (dtype, ["n"]) for name, dtype in types.items()}, outputs="y z")
    return model, [{name: np.round(floats(n) * 2).astype(dtype) for name, dtype in types.items()} for n in (1, 15, 77)]


def movement():
    nodes = [
        node("Slice", "x start end axis step", "s"),
        node("Pad", "s pads", "p"),
        node("Concat", "x p", "c", axis=1),
        node("CumSum", "c one", "y"),
        node("GatherElements", "x ids", "z", axis=1),
        node("ScatterElements", "x ids z", "v", axis=1, reduction="add"),
        node("ReduceMax", "x zero", "m"),
    ]
    constants = {"start": [-1], "end": [-999], "axis": [1], "step": [-2], "pads": [0, 2, 0, 3], "one": 1, "zero": [0]}
    model = model_of(nodes, {"x": (F32, [3, "n"]), "ids": (np.int64, [3, "n"])}, constants, "y z v m")
    return model, [{"x": floats(3, n), "ids": np.arange(3 * n).reshape(3, n) * 7 % n} for n in (1, 9, 35)]


def branching():
    """Its branch has weights of its own, and adding two free sizes makes a guard."""
    product = graph_of([node("MatMul", "s w", "p", name="größe")], constants={"w": floats(24, 24)})
    nodes = [
        node("Add", "a b", "s"),
        node("If", "flag", then_branch=product, else_branch=graph_of([node("Neg", "s", "n")])),
    ]
    proto = model_of(nodes, {"a": (F32, ["m", 24]), "b": (F32, ["n", 24]), "flag": (bool, [])})
    cases = [(3, 3, True), (7, 7, False), (5, 1, True)]
    return proto, [{"a": floats(m, 24), "b": floats(n, 24, seed=1), "flag": np.array(flag)} for m, n, flag in cases]


WORKLOADS = [dense_layer, attention, convolutions, embedding, mixed_types, movement]
