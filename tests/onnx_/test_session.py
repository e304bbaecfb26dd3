"""The interfaces of ONNX Runtime's session and of ONNX's back ends."""

import dataclasses
import queue
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import assert_close, declare, floats, model_of, node

import niello
from niello.onnx import InferenceSession, backend

FEEDS = {"x": floats(2, 3), "k": np.array([1, 2, 3])}
MODEL = model_of([node("Neg", "x"), node("Abs", "k", "a/b")], FEEDS | {"x": (np.float32, ["n", 3])}, outputs="y a/b")
MODEL.graph.output[0].CopyFrom(declare("y", (np.float32, ["n", 3])))


def test_a_session_answers_as_onnxruntimes_does():
    arguments = MODEL.SerializeToString(), onnxruntime.SessionOptions(), ["CPUExecutionProvider"]
    ours, theirs = InferenceSession(*arguments), onnxruntime.InferenceSession(*arguments)
    for mine, other in zip(ours.get_inputs() + ours.get_outputs(), theirs.get_inputs() + theirs.get_outputs()):
        assert (mine.name, mine.type, mine.shape) == (other.name, other.type, other.shape)
    for names in (None, [], ["a/b"], ["a/b", "y"]):
        for actual, expected in zip(ours.run(names, FEEDS), theirs.run(names, FEEDS), strict=True):
            assert_close(actual, expected)


def test_a_session_names_what_it_lacks():
    with pytest.raises(ValueError, match="no output 'z'"):
        InferenceSession(MODEL, device="reference").run(["z"], FEEDS)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        assert InferenceSession(MODEL, providers=["CUDAExecutionProvider"]).get_providers() == ["CPUExecutionProvider"]


def both(model, action):
    """What `action` gives for the module and a session must be the same with either."""
    ours, theirs = (
        action(module, module.InferenceSession(model.SerializeToString())) for module in (niello.onnx, onnxruntime)
    )
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(
    "name", ["SessionOptions", "RunOptions", "GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"]
)
def test_options_have_onnxruntimes_names_and_defaults(name):
    ours, theirs = (getattr(module, name) for module in (niello.onnx, onnxruntime))
    if name.endswith("Options"):
        for field in filter(lambda x: x.init, dataclasses.fields(ours)):
            default = getattr(theirs(), field.name)
            assert getattr(ours(), field.name) == getattr(default, "value", default), field.name
    else:
        assert {x.name: x.value for x in ours} == {key: int(x) for key, x in theirs.__members__.items()}


def test_the_metadata_and_the_names_of_sizes_are_the_files():
    nodes = [node("Concat", "x x", axis=0), node("Add", "y w", "z")]
    model = model_of(nodes, {"x": (np.float32, ["n", None, 3]), "w": floats(3)}, {"w": floats(3)})
    model.graph.output[0].CopyFrom(declare("z", (np.float32, ["n + n", "m", 3])))
    model.producer_name, model.model_version, model.doc_string = "tool", 7, "What it does"
    onnx.helper.set_model_props(model, {"sample_rate": "22050"})

    def describe(_, session):
        listed = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        metadata = [getattr(session.get_modelmeta(), x.name) for x in dataclasses.fields(niello.onnx.ModelMetadata)]
        return [[(x.name, x.type, x.shape) for x in each] for each in listed], metadata

    both(model, describe)


@pytest.mark.parametrize(
    "feeds",
    [
        {},
        {"b": floats(5)},
        {"w": floats(1)},
        {"scale": floats(1)},
        {"scale": floats(8)},
        {"absent": None},
        {"b": floats(1), "w": floats(3), "scale": floats(1, 1)},
    ],
    ids=lambda feeds: " ".join(feeds),
)
def test_it_takes_what_onnxruntime_takes(feeds):
    """One name for two sizes, a feed for an initializer, and an array of one element for a scalar."""
    nodes = [node("Concat", "a b w", "joined", axis=0), node("Mul", "joined scale"), node("Neg", "scale", "z")]
    inputs = {"a": (np.float32, ["n"]), "b": (np.float32, ["n"]), "scale": floats(), "w": (np.float32, [None])}
    usual = {"a": floats(2), "b": floats(2, seed=1), "scale": floats()}
    model = model_of(nodes, inputs, {"w": floats(4)}, "y z")
    both(model, lambda _, session: [(x.shape, x) for given in (usual | feeds, usual) for x in session.run(None, given)])


@pytest.mark.parametrize("in_file", [False, True])
def test_a_model_in_which_sizes_of_one_name_cannot_be_equal(tmp_path, in_file):
    nodes = [node("Concat", "past new", "all", axis=1), node("Concat", "all mask w", axis=0)]
    inputs = {"past": (np.float32, [1, "n"]), "new": floats(1, 1), "mask": (np.float32, [1, "n"])}
    model = model_of(nodes, inputs | {"w": (np.float32, [None, None])}, {"w": floats(1, 3)})
    onnx.save(model, path := tmp_path / "model.onnx")
    ours, theirs = InferenceSession(path if in_file else model), onnxruntime.InferenceSession(path)
    assert [x.shape[0] for x in ours.get_inputs()] == [1, 1, 1]
    for length, others in (2, {}), (4, {"w": floats(2, 5)}):
        feeds = {"past": floats(1, length), "new": floats(1, 1), "mask": floats(1, length + 1)} | others
        np.testing.assert_equal(ours.run(None, feeds), theirs.run(None, feeds))


def test_the_small_habits_of_programs():
    def use(module, session):
        options = module.SessionOptions()
        options.intra_op_num_threads = np.int64(-1)
        other = module.InferenceSession(MODEL.SerializeToString(), options, provider="misspelt")
        binding, value = session.io_binding(), module.OrtValue.from_dlpack(floats(2, 3))
        binding.bind_ortvalue_output("y", value)
        is_session = isinstance(other, module.capi.onnxruntime_inference_collection.InferenceSession)
        return other.run(map(str, ["a/b"]), FEEDS), np.from_dlpack(binding.get_outputs()[0]), is_session

    with pytest.warns(UserWarning, match="provider"):
        both(MODEL, use)
    unnamed = model_of([node("Neg", "x")], {"x": (np.float32, ["n", None])})
    both(unnamed, lambda _, session: session.get_outputs()[0].shape)


def test_sizes_that_must_agree_are_still_checked():
    model = model_of([node("Add", "a b")], dict.fromkeys("ab", (np.float32, ["n"])))
    with pytest.raises(niello.ShapeError, match="do not broadcast"):
        InferenceSession(model, device="reference").run(None, {"a": floats(2), "b": floats(3)})


def test_values_share_the_memory_of_their_arrays():
    def use(module, session):
        x = FEEDS["x"].copy()
        value = module.OrtValue.ortvalue_from_numpy(x)
        x += 1
        first = session.run(["y"], FEEDS | {"x": value})
        value.update_inplace(FEEDS["x"] * 2)
        (second,) = session.run_with_ort_values(
            ["y"], {"x": value, "k": module.OrtValue.ortvalue_from_numpy(FEEDS["k"])}
        )
        facts = (
            value.shape(),
            value.data_type(),
            value.element_type(),
            value.device_name(),
            value.tensor_size_in_bytes(),
        )
        return first, second.numpy(), x, facts, value.data_ptr() == x.ctypes.data

    both(MODEL, use)


def test_a_binding_reads_and_writes_where_it_is_told():
    def use(_, session):
        binding, x, y = session.io_binding(), FEEDS["x"].copy(), np.zeros((2, 3), np.float32)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_cpu_input("k", -FEEDS["k"])
        binding.bind_output("a/b")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        x *= 3
        session.run_with_iobinding(binding)
        return y, binding.copy_outputs_to_cpu(), [value.shape() for value in binding.get_outputs()]

    both(MODEL, use)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_an_output_that_is_bound_to_its_input_is_updated_in_place(device):
    inputs = {"cache": floats(900, 4), "at": np.array([[1]]), "row": floats(1, 4)}
    session = InferenceSession(model_of([node("ScatterND", "cache at row", reduction="add")], inputs), device=device)
    binding, cache = (
        session.io_binding(),
        niello.onnx.OrtValue.ortvalue_from_shape_and_type([900, 4], np.float32, device),
    )
    binding.bind_ortvalue_input("cache", cache)
    binding.bind_ortvalue_output("y", cache)
    binding.bind_cpu_input("row", inputs["row"])
    for position in 1, 899, 1:
        binding.bind_cpu_input("at", np.array([[position]]))
        with niello.trace() as trace:
            session.run_with_iobinding(binding)
    assert_close(cache.numpy(), np.bincount([1, 899, 1]).astype(np.float32)[:, None] * inputs["row"])
    assert len(trace.launches) == 1  # No copy comes before the scatter.


def test_a_binding_refuses_what_does_not_fit():
    session = InferenceSession(MODEL, device="reference")
    binding = session.io_binding()
    for name, array in FEEDS.items():
        binding.bind_cpu_input(name, array)
    for array, words in (floats(3, 3), "bound to"), (floats(2, 3, dtype=np.float64), "float64"):
        binding.bind_ortvalue_output("y", niello.onnx.OrtValue.ortvalue_from_numpy(array))
        with pytest.raises(niello.NielloError, match=words):
            session.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="no input 'z'"):
        binding.bind_cpu_input("z", FEEDS["x"])
    with pytest.raises(ValueError, match="address"):
        binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0)
    with pytest.raises(niello.DeviceError, match="cuda"):
        binding.bind_output("y", "cuda")


def test_a_run_in_the_background_reports_its_result_or_its_error():
    session, answers = InferenceSession(MODEL), queue.Queue()
    for feeds, outputs, words in (FEEDS, [-FEEDS["x"]], "^$"), ({}, [], "missing"):
        session.run_async(["y"], feeds, lambda *answer: answers.put(answer), "mine")
        found, mine, problem = answers.get(timeout=600)
        np.testing.assert_equal((found, mine), (outputs, "mine"))
        assert re.search(words, problem)


def test_a_warm_session_does_not_import_onnx(tmp_path):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    InferenceSession(path)
    program = "import sys, niello.onnx; niello.onnx.InferenceSession(sys.argv[1]).get_outputs()\n"
    program += "assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_the_back_end_takes_inputs_by_name_or_position():
    for outputs in (backend.run_model(MODEL, FEEDS), backend.prepare(MODEL).run(list(FEEDS.values()))):
        assert_close(outputs[0], -FEEDS["x"])
        assert_close(outputs["a/b"], FEEDS["k"])
    with pytest.raises(ValueError, match="1 are given"):
        backend.run_model(MODEL, FEEDS["x"])


def test_the_back_end_has_only_the_cpu():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
    with pytest.raises(niello.DeviceError, match="CUDA"):
        backend.prepare(MODEL, "CUDA")
