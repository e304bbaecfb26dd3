import numpy as np
import onnxruntime
import pytest
from processes import python, run_script

import niello
from benchmarks.exports import MINILM
from niello.loading import locate


@pytest.fixture(scope="module")
def path(unavailable):
    try:
        return locate(MINILM)
    except FileNotFoundError as error:
        return unavailable(str(error))


@pytest.fixture(scope="module")
def model(path):
    return niello.load(MINILM)


@pytest.fixture(scope="module")
def session(path):
    return onnxruntime.InferenceSession(path)


def sentences(*lengths):
    """Random tokens, padded to the longest."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(lengths).integers(1000, 30522, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


@pytest.mark.parametrize(
    "lengths", [(1,), (16,), (128,), (512,), (1, 1), (37, 5, 1), (128, 90, 3, 127, 64, 1, 17, 128)]
)
def test_it_matches_onnxruntime_at_any_shape_without_compiling(model, session, lengths):
    feeds = sentences(*lengths)
    with niello.trace() as trace:
        (actual,) = model.run(feeds).values()
    (expected,) = session.run(None, feeds)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)
    assert (trace.compiled, trace.submissions) == (0, 1)
    assert len(trace.launches) < 80


def test_on_the_gpu_it_matches_the_cpu_in_one_submission(model, gpu):
    on_the_gpu = niello.load(MINILM, device="gpu")
    for feeds in (sentences(9), sentences(21, 5)):
        with niello.trace() as trace:
            (actual,) = on_the_gpu.run(feeds).values()
        np.testing.assert_allclose(actual, *model.run(feeds).values(), rtol=0, atol=1e-3, strict=True)
        assert (trace.compiled, trace.submissions) == (0, 1)
        assert {"gpu_attention", "gpu_matmul", "gpu_row_reduction"} <= {launch.solver for launch in trace.launches}


def test_a_sentence_longer_than_the_position_table(model):
    with pytest.raises(niello.ShapeError, match="sequence_length = 513"):
        model.run(sentences(513))


def test_a_token_beyond_the_vocabulary(model):
    feeds = sentences(8)
    feeds["input_ids"][0, 3] = 30522
    with pytest.raises(IndexError, match=r"word_embeddings.*index 30522 is out of range"):
        model.run(feeds)


def test_a_warm_start_needs_neither_the_hub_nor_the_compiler(model):
    script = """
        import sys, niello

        niello.load(sys.argv[1]).run(dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], [[1, 1]]))
        print({"onnx", "mlir", "scipy", "huggingface_hub"} & set(sys.modules))
    """
    assert run_script(script, MINILM) == "set()"


def test_the_command_line_verifies_it(model):
    process = python("-m", "niello", "run", MINILM, "--verify")
    assert (process.returncode, process.stderr) == (0, "")
    assert "verified" in process.stdout
