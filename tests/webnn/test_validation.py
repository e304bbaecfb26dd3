"""Misuse raises at the call, with the operator's label and the operands' shapes."""

import inspect
import re

import numpy as np
import pytest

import niello
from niello.webnn import InvalidStateError, MLGraphBuilder, ml

HUGE = 2**32 - 1


class T:
    """Stands for an input."""

    def __init__(self, *shape, dtype="float32"):
        self.shape, self.dtype = list(shape), dtype


def ints(*shape):
    return T(*shape, dtype="int32")


def bad(operator, cause, *args, **options):
    return pytest.param(operator, cause, args, options, id=f"{operator}: {cause}")


X, IMAGE, FILTER = T(2, 3), T(1, 4, 5, 5), T(4, 4, 3, 3)
GRU, LSTM = (T(2, 3, 4), T(1, 15, 4), T(1, 15, 5)), (T(2, 3, 4), T(1, 20, 4), T(1, 20, 5))
GRU_CELL, LSTM_CELL = (T(3, 4), T(15, 4), T(15, 5), T(3, 5)), (T(3, 4), T(20, 4), T(20, 5), T(3, 5))
MISUSES = [
    *(bad(name, "do not broadcast", X, T(4)) for name in ["add", "pow", "lesser", "prelu"]),
    bad("logical_or", "do not broadcast", T(2, dtype="uint8"), T(3, dtype="uint8")),
    bad("where", "do not broadcast", T(4, dtype="uint8"), X, X),
    bad("where", "condition must be uint8", X, X, X),
    bad("where", "cannot be int32", T(dtype="uint8"), X, ints()),
    bad("pow", "cannot be int32", X, ints()),
    bad("add", "must be an MLOperand", X, 1.0),
    bad("add", "missing a required argument", X),
    bad("add", "over the limit", T(2**16, 1), T(2**15)),
    bad("cast", "over the limit", T(2**30), "int64"),
    bad("cast", "not a data type", X, "float64"),
    bad("softmax", "no axis 2", X, 2),
    bad("softmax", "not -1", X, -1),
    bad("softmax", "not 1.0", X, 1.0),
    bad("cumulative_sum", "no axis", X, 2),
    bad("arg_max", "no axis", X, 2),
    bad("arg_min", "int32 or int64", X, 0, output_data_type="uint32"),
    bad("reduce_sum", "repeat", X, axes=[1, 1]),
    bad("reduce_max", "must be a list", X, axes=1),
    bad("reverse", "no axis", X, axes=[0, 2]),
    *(bad(name, "finite", X, alpha=np.nan) for name in ["elu", "leaky_relu", "linear", "hard_sigmoid"]),
    *(bad(name, "beta must be finite", X, beta=-np.inf) for name in ["linear", "hard_sigmoid"]),
    bad("clamp", "above max_value", X, min_value=2, max_value=1),
    bad("clamp", "must be a number", X, min_value="1"),
    bad("matmul", "3 columns meet 2 rows", X, X),
    bad("matmul", "do not broadcast", T(2, 3, 3), T(4, 3, 3)),
    bad("matmul", "rank 2 to 8", X, T(3)),
    bad("gemm", "columns meet", X, X),
    bad("gemm", "does not broadcast", X, X, b_transpose=True, c=T(3), beta=0),
    bad("gemm", "rank 0 to 2", X, T(3, 2), c=T(1, 2, 2)),
    *(
        bad(name, cause, IMAGE, *operands, **options)
        for name, operands in [("conv2d", [FILTER]), ("conv_transpose2d", [FILTER]), ("max_pool2d", [])]
        for cause, options in [
            ("padding must have 4", {"padding": [1, 1]}),
            ("strides must have 2", {"strides": [1]}),
            ("each of strides", {"strides": [1, 0]}),
            ("each of dilations", {"dilations": [0, 1]}),
            ("over the limit|larger than the result", {"padding": [HUGE] * 4}),
        ]
    ),
    *(
        bad(name, cause, IMAGE, FILTER, **options)
        for name in ["conv2d", "conv_transpose2d"]
        for cause, options in [
            ("groups must be", {"groups": 0}),
            ("cannot form 3 groups", {"groups": 3}),
            ("bias of", {"bias": T(5)}),
            ("bias must have rank 1", {"bias": T(1, 4)}),
            ("cannot be float16", {"bias": T(4, dtype="float16")}),
            ("layout must be", {"input_layout": "chwn"}),
            ("filter_layout must be", {"filter_layout": "whio"}),
        ]
    ),
    bad("conv2d", "does not fit a filter", IMAGE, FILTER, groups=2),
    bad("conv2d", "does not fit the padded", IMAGE, FILTER, dilations=[3, 1]),
    bad("conv_transpose2d", "does not fit a filter", IMAGE, T(3, 4, 3, 3)),
    bad("conv_transpose2d", "below the strides", IMAGE, FILTER, output_padding=[0, 1]),
    bad("conv_transpose2d", "must exceed", IMAGE, FILTER, strides=[2, 2], output_sizes=[11, 13]),
    bad("conv_transpose2d", "must exceed", IMAGE, FILTER, output_sizes=[6, 7]),
    bad("conv_transpose2d", "below 1", IMAGE, FILTER, padding=[3, 4, 0, 0]),
    bad("conv_transpose2d", "over the limit", IMAGE, FILTER, strides=[HUGE, HUGE]),
    bad("conv_transpose2d", "over the limit", IMAGE, FILTER, dilations=[HUGE, HUGE]),
    bad("average_pool2d", "each of window_dimensions", IMAGE, window_dimensions=[0, 1]),
    bad("average_pool2d", "does not fit the padded", IMAGE, window_dimensions=[6, 1], output_shape_rounding="ceil"),
    bad("l2_pool2d", "are neither", IMAGE, window_dimensions=[2, 2], strides=[2, 2], output_sizes=[4, 3]),
    bad("l2_pool2d", "output_shape_rounding", IMAGE, output_shape_rounding="round"),
    bad("batch_normalization", "variance must have shape", X, T(3), T(1)),
    bad("batch_normalization", "scale must have shape", X, T(2), T(2), axis=0, scale=T(3)),
    bad("instance_normalization", "bias must have shape", IMAGE, layout="nhwc", bias=T(4)),
    bad("layer_normalization", "scale must have shape", X, axes=[1, 0], scale=X),
    bad("concat", "number of inputs", [], 0),
    bad("concat", "number of inputs", [X] * 8193, 0),
    bad("concat", "must be a list", X, 0),
    bad("concat", "cannot join", [X, T(3)], 0),
    bad("concat", "cannot join", [X, T(2, 4)], 0),
    bad("concat", "cannot be int32", [X, ints(2, 3)], 0),
    bad("split", "splits must be", X, 0),
    bad("split", "each of splits", X, [2, 0]),
    bad("split", "equal parts", X, 2, axis=1),
    bad("split", "do not make up", X, [1, 2]),
    bad("split", "do not make up", X, []),
    bad("slice", "starts must have 2", X, [0], [1, 1]),
    bad("slice", "each of sizes", X, [0, 0], [1, 0]),
    bad("slice", "each of strides", X, [0, 0], [1, 1], strides=[0, 1]),
    bad("slice", "overrun axis 1", X, [0, 1], [1, 3]),
    bad("pad", "ending_padding must have 2", X, [0, 0], [0]),
    bad("pad", "too small to reflect", X, [0, 0], [2, 0], mode="reflection"),
    bad("pad", "over the limit", X, [HUGE, 0], [0, 0], mode="edge"),
    bad("tile", "each of repetitions", X, [1, 0]),
    bad("tile", "over the limit", X, [HUGE, 1]),
    bad("transpose", "not a permutation", X, permutation=[0, 0]),
    bad("reshape", "each of new_shape", X, [-1, 2]),
    bad("reshape", "cannot reshape", X, [4, 2]),
    bad("reshape", "rank 10", X, [6] + [1] * 9),
    bad("reshape", "no dimension of an operand", X, ["n"]),
    bad("expand", "does not broadcast", X, [2, 1]),
    bad("expand", "does not broadcast", X, [3]),
    bad("triangular", "diagonal", X, diagonal=0.5),
    bad("gather", "indices must be", X, T(2, dtype="uint64")),
    bad("gather", "rank 9", X, ints(*[1] * 8)),
    bad("gather_elements", "indices must have shape", X, ints(2, 2)),
    bad("gather_elements", "input's rank", X, ints(2), axis=1),
    bad("gather_nd", "tuples of 3", X, ints(3)),
    bad("scatter_elements", "updates have shape", X, ints(1, 3), X),
    bad("scatter_nd", "updates have shape", X, ints(4, 1), T(4, 2)),
    bad("scatter_nd", "cannot be int32", X, ints(1), ints(3)),
    bad("quantize_linear", "zero_point must have shape", X, T(1, 3), ints(1, 1)),
    bad("quantize_linear", "do not divide", X, T(1, 2), ints(1, 2)),
    bad("quantize_linear", "do not divide", X, T(1, 6), ints(1, 6)),
    bad("dequantize_linear", "cannot be int8", ints(2), T(1), T(1, dtype="int8")),
    bad("resample2d", "scales must have 2", IMAGE, scales=[1, 1, 2, 2]),
    bad("resample2d", "positive", IMAGE, scales=[1, -2]),
    bad("resample2d", "below 1", IMAGE, scales=[1, 0.1]),
    bad("resample2d", "over the limit", IMAGE, scales=[1, 1e30]),
    bad("resample2d", "each of sizes", IMAGE, sizes=[0, 1]),
    bad("resample2d", "repeat", IMAGE, axes=[2, 2]),
    bad("resample2d", "mode", IMAGE, mode="cubic"),
    bad("gru", "steps must be", *GRU, 0, 5),
    bad("gru", "has 2 steps", *GRU, 3, 5),
    bad("gru", "hidden_size", *GRU, 2, 0),
    bad("gru", "weight must have shape", *GRU, 2, 5, direction="both"),
    bad("gru", "initial_hidden_state must have shape", *GRU, 2, 5, initial_hidden_state=T(1, 2, 5)),
    bad("gru_cell", "activations must have 2", *GRU_CELL, 5, activations=["tanh"]),
    bad("gru_cell", "recurrent_bias must have shape", *GRU_CELL, 5, recurrent_bias=T(5)),
    bad("lstm", "peephole_weight must have shape", *LSTM, 2, 5, peephole_weight=T(1, 20)),
    bad("lstm", "each of activations", *LSTM, 2, 5, activations=["relu", "relu", "elu"]),
    bad("lstm", "direction", *LSTM, 2, 5, direction="up"),
    bad("lstm_cell", "cell_state must have shape", *LSTM_CELL, T(3, 4), 5),
    bad("lstm_cell", "layout", *LSTM_CELL, T(3, 5), 5, layout="zrn"),
]


@pytest.fixture
def context():
    return ml.create_context(device_type="reference")


@pytest.fixture
def builder(context):
    return MLGraphBuilder(context)


@pytest.mark.parametrize(("operator", "cause", "args", "options"), MISUSES)
def test_misuse_of_an_operator(builder, operator, cause, args, options):
    shapes = []

    def made(argument):
        if not isinstance(argument, T):
            return [made(each) for each in argument] if isinstance(argument, list) else argument
        shapes.append(argument.shape)
        return builder.input(str(len(shapes)), argument.dtype, argument.shape)

    args, options = [made(each) for each in args], {name: made(each) for name, each in options.items()}
    with pytest.raises(TypeError, match=cause) as caught:
        getattr(builder, operator)(*args, **options, label="my label")
    assert isinstance(caught.value, niello.NielloError)
    assert str(caught.value).startswith(f"{operator} [my label]: ")
    assert cause.startswith("missing") or all(str(shape) in str(caught.value) for shape in shapes)


def operators(context):
    """Each with the limits of its first operand, and how many more arguments it needs."""
    for name, limits in context.op_support_limits().items():
        if hasattr(MLGraphBuilder, name) and name not in ("input", "constant"):
            parameters = inspect.signature(getattr(MLGraphBuilder, name)).parameters.values()
            yield name, next(iter(limits.values())), sum(each.default is each.empty for each in parameters) - 2


def test_every_operator_refuses_foreign_operands_and_those_outside_its_limits(context, builder):
    other = MLGraphBuilder(context)
    all_types = set(context.op_support_limits().input.data_types)
    for name, limit, more in operators(context):
        data_type, least = limit.data_types[0], limit.rank_range.min
        attempts = [(other, data_type, least, "another builder")]
        attempts += [(builder, each, least, f"not {each}") for each in all_types.difference(limit.data_types)]
        attempts += [(builder, data_type, least - 1, "must have rank")] if least else []
        for owner, each, rank, cause in attempts:
            operand = owner.constant(np.ones([1] * rank, each))
            with pytest.raises(TypeError, match=cause):
                getattr(builder, name)([operand] if name == "concat" else operand, *[None] * more)


def test_the_limits_are_the_standards(context, shared):
    text = (shared / "conformance" / "webnn" / "API.md").read_text()
    floats = {"float32", "float16"}
    kinds = {
        "F": floats,
        "S": floats | {"int8", "int32", "int64"},
        "W": floats | {"int32", "uint32", "int64", "uint64"},
    }
    kinds |= {"any": kinds["S"] | kinds["W"] | {"uint8"}, "uint8": {"uint8"}}
    stated = {
        name: kinds[kind]
        for cell, kind in re.findall(r"^\| (`.*?) \| (F|S|W|any|uint8) \|", text, re.MULTILINE)
        for name in re.findall(r"`(\w+)", cell)
        if name != "where"
    }
    assert len(stated) > 65
    assert stated.items() <= {name: set(limit.data_types) for name, limit, _ in operators(context)}.items()


@pytest.mark.parametrize("options", [{"power_preference": "turbo"}, {"device_type": "npu"}, {"threads": 0}])
def test_unknown_context_options(options):
    with pytest.raises(TypeError, match=str(*options.values())):
        ml.create_context(**options)


@pytest.mark.parametrize(
    ("data_type", "shape"),
    [("bool", [1]), (None, [1]), ("int8", [2**16, 2**15]), ("int64", [2**30]), ("int8", None), ("int8", [1] * 10)]
    + [("int8", [extent]) for extent in (0, -1, 2**31, 1.5, None, "", "2 n")],
)
def test_bad_descriptors(context, builder, data_type, shape):
    with pytest.raises(TypeError):
        builder.input("x", data_type=data_type, shape=shape)
    with pytest.raises(TypeError):
        context.create_tensor(data_type=data_type, shape=shape)
    assert builder.input("x", "int8", [2**31 - 1]).shape == (2**31 - 1,)


def test_bad_inputs_and_constants(context, builder):
    builder.input("x", "float32", [2])
    destroyed = context.create_constant_tensor(np.float32(1))
    destroyed.destroy()
    for cause, call in {
        "not empty": lambda: builder.input("", "float32", [2]),
        "already an input": lambda: builder.input("x", "float32", [2]),
        "takes 8 bytes": lambda: builder.constant(bytes(7), data_type="float32", shape=[2]),
        "takes 12 bytes": lambda: builder.constant(np.zeros(2, np.float32), shape=[3]),
        "data of type int32": lambda: builder.constant(np.zeros(2, np.int32), data_type="float32"),
        "'float64' is not a data type": lambda: builder.constant(np.zeros(2)),
        "dimensions": lambda: builder.constant(np.zeros(0, np.int8)),
        "needs data": lambda: builder.constant(),
        "must be a number": lambda: builder.constant("float32"),
        "only a tensor from": lambda: builder.constant(context.create_tensor("int8", [])),
        "destroyed": lambda: builder.constant(destroyed),
        "another context": lambda: builder.constant(ml.create_context().create_constant_tensor(np.int8(1))),
    }.items():
        with pytest.raises(TypeError, match=cause):
            call()


def test_a_builder_survives_bad_builds_and_ends_with_a_good_one(context, builder):
    x, other = builder.input("x", "int8", [2]), MLGraphBuilder(context)
    y, foreign = builder.neg(x), other.neg(other.input("x", "int8", [2]))
    for outputs in [{}, [y], {"": y}, {"y": x}, {"y": builder.constant("int8", 1)}, {"y": foreign}, {"y": [y]}]:
        with pytest.raises(TypeError):
            builder.build(outputs)
    assert context.compute(builder.build({"y": y}), {"x": [1, 2]})["y"].tolist() == [-1, -2]
    assert_closed(builder, y)


def assert_closed(builder, y):
    for call in [
        lambda: builder.build({"y": y}),
        lambda: builder.input("z", "int8", []),
        lambda: builder.constant("int8", 1),
        lambda: builder.abs(y),
    ]:
        with pytest.raises(InvalidStateError):
            call()


def sum_and_difference(context):
    builder = MLGraphBuilder(context)
    a, b = (builder.input(name, "float32", [2]) for name in "ab")
    return builder.build({"sum": builder.add(a, b), "difference": builder.sub(a, b)}, label="both")


def tensors(context, count):
    return [context.create_tensor("float32", [2], readable=True, writable=True) for _ in range(count)]


@pytest.mark.parametrize("has_run", [False, True])
def test_bad_dispatches(context, has_run):
    graph, other = sum_and_difference(context), ml.create_context(device_type="reference")
    a, b, c, d, destroyed = tensors(context, 5)
    inputs, outputs = {"a": a, "b": b}, {"sum": c, "difference": d}
    destroyed.destroy()
    if has_run:
        context.dispatch(graph, inputs, outputs)
    strangers = {
        "another context": tensors(other, 1)[0],
        r"\[3\]": context.create_tensor("float32", [3]),
        "int32": context.create_tensor("int32", [2]),
        "must be an MLTensor": np.zeros(2, np.float32),
        "constant": context.create_constant_tensor(np.zeros(2, np.float32)),
        "destroyed": destroyed,
    }
    for cause, *arguments in [
        ("another context", sum_and_difference(other), inputs, outputs),
        ("must be an MLGraph", None, inputs, outputs),
        ("must map names", graph, [a, b], outputs),
        ("input 'b' is missing", graph, {"a": a}, outputs),
        ("output 'difference' is missing", graph, inputs, {"sum": c}),
        ("no input 'z'", graph, inputs | {"z": a}, outputs),
        ("did you mean 'sum'", graph, inputs, {"summ": c, "difference": d}),
        ("input 'a' and input 'b'", graph, {"a": a, "b": a}, outputs),
        ("input 'a' and output 'sum'", graph, inputs, outputs | {"sum": a}),
        ("output 'sum' and output 'difference'", graph, inputs, outputs | {"sum": d}),
        *((cause, graph, inputs | {"b": tensor}, outputs) for cause, tensor in strangers.items()),
        *((cause, graph, inputs, outputs | {"sum": tensor}) for cause, tensor in strangers.items()),
    ]:
        with pytest.raises(TypeError, match=cause):
            context.dispatch(*arguments)


def test_bad_reads_and_writes(context):
    (tensor,), (foreign,) = tensors(context, 1), tensors(ml.create_context(), 1)
    closed, constant = context.create_tensor("float32", [2]), context.create_constant_tensor([1.0, 2.0])
    for cause, call, *arguments in [
        ("takes 8 bytes", context.write_tensor, tensor, np.zeros(3, np.float32)),
        ("type float64", context.write_tensor, tensor, np.zeros(1)),
        ("type object", context.write_tensor, tensor, None),
        ("room for 4", context.read_tensor, tensor, bytearray(4)),
        ("read into int32", context.read_tensor, tensor, np.zeros(2, np.int32)),
        ("writable and contiguous", context.read_tensor, tensor, bytes(8)),
        ("writable and contiguous", context.read_tensor, tensor, np.zeros(4, np.float32)[::2]),
        ("not list", context.read_tensor, tensor, [0, 0]),
        *(
            (cause, call, each, bytearray(8))
            for call in (context.read_tensor, context.write_tensor)
            for cause, each in [("another context", foreign), ("able=True", closed), ("able=True", constant)]
        ),
    ]:
        with pytest.raises(TypeError, match=cause):
            call(*arguments)


def test_destroyed_tensors_and_graphs(context):
    a, b, c, d = tensors(context, 4)
    with sum_and_difference(context) as graph:
        context.dispatch(graph, {"a": a, "b": b}, {"sum": c, "difference": d})
    graph.destroy()
    with pytest.raises(InvalidStateError, match=r"graph \[both\] has been destroyed"):
        context.dispatch(graph, {"a": a, "b": b}, {"sum": c, "difference": d})
    with pytest.raises(InvalidStateError):
        context.compute(graph, {"a": [1, 2], "b": [1, 2]})
    with a:
        a.destroy()
    for error in (InvalidStateError, TypeError):
        with pytest.raises(error, match="destroyed"):
            context.read_tensor(a)
        with pytest.raises(error, match="destroyed"):
            context.write_tensor(a, [1, 2])


def test_a_destroyed_context(context, builder):
    graph, (a, b, c, d) = sum_and_difference(context), tensors(context, 4)
    y = builder.neg(builder.input("x", "int8", []))
    assert not context.lost.done()
    with context:
        context.destroy()
    assert "destroyed" in context.lost.result(0).message
    assert_closed(builder, y)
    for call in [
        lambda: MLGraphBuilder(context),
        lambda: context.create_tensor("int8", []),
        lambda: context.create_constant_tensor(np.int8(1)),
        lambda: context.read_tensor(a),
        lambda: context.write_tensor(a, [1, 2]),
        lambda: context.dispatch(graph, {"a": a, "b": b}, {"sum": c, "difference": d}),
        lambda: context.compute(graph, {}),
    ]:
        with pytest.raises(InvalidStateError):
            call()


def test_unknown_option_is_refused(context):
    builder = MLGraphBuilder(context)
    x = builder.input("x", "float32", [1, 1, 2, 2])
    with pytest.raises(TypeError, match="align_corners"):
        builder.resample2d(x, align_corners=False)
