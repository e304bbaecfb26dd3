"""Every solver's kernel for a signature, run on its own."""

import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node
from processes import python
from signatures import operands_for
from workloads import WORKLOADS, dense_layer

import niello
from niello.tuning import StreamConfig, kernels_for


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_every_kernel_matches_the_reference(workload, device, rng):
    for signature in niello.load(workload()[0], device=device).signatures:
        *compiled, reference = kernels_for(signature, device)
        assert compiled and reference.solver == "reference"
        for size in (1, 6, 37):
            sizes, inputs, outputs = operands_for(signature, size, rng)
            reference.run(sizes, *(expected := operands_for(signature, size, rng, inputs)[1:]))
            for kernel in compiled:
                _, inputs_copy, outputs = operands_for(signature, size, rng, inputs)
                assert kernel.run(sizes, inputs_copy, outputs, StreamConfig(threads=2)).seconds >= 0
                for actual, wanted in zip(outputs, expected[1], strict=True):
                    assert_close(actual, wanted, atol=1e-4)


def test_a_kernel_refuses_arrays_that_do_not_fit(rng):
    (signature,) = niello.load(dense_layer()[0]).signatures
    kernel = kernels_for(signature)[0]
    sizes, inputs, (output,) = operands_for(signature, 5, rng)
    for wrong in ([6], [-5], []):
        with pytest.raises(niello.NielloError):
            kernel.run(wrong, inputs, [output])
    for wrong in (output[1:], output.astype(np.float16), np.broadcast_to(output, output.shape)):
        with pytest.raises(niello.NielloError):
            kernel.run(sizes, inputs, [wrong])


def test_no_kernel_touches_memory_beyond_its_buffers():
    process = python("-X", "faulthandler", "-m", "fenced_kernels")
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr
    assert process.stdout.count("ran ") > 50


def test_a_kernel_names_the_type_that_it_was_given():
    (signature,) = niello.load(model_of([node("Neg", "x")], {"x": floats(3)}), device="reference").signatures
    (kernel,) = kernels_for(signature, "reference")
    with pytest.raises(niello.ShapeError, match=r"float32\[3\], not float64\[3\]"):
        kernel.run([], [np.zeros(3)], [floats(3)])
