"""Made-up operands for a kernel."""

import numpy as np

from niello.ir import dims


def operands_for(signature, size, rng, like=None, place=np.array):
    """The sizes, inputs and outputs, with every free size at `size`. Inputs are copies of `like`, if it is given.

    `place` copies an array to where it is to live. Integers are 0, which is a valid index.
    """
    sizes = dict.fromkeys(signature.sizes, size)

    def make(node):
        shape = [dims.evaluate(dim, sizes) for dim in node.shape]
        return np.asarray(rng.standard_normal(shape) * (node.dtype.kind not in "iu")).astype(node.dtype)

    inputs = [place(array) for array in like or map(make, signature.inputs)]
    outputs = [place(make(node)) for node in signature.outputs]
    for output, source in signature.updates:
        outputs[output] = inputs[source]
    return list(sizes.values()), inputs, outputs
