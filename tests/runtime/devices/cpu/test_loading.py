import sys

import pytest
from processes import run_script

# Leaves only single free pages, gigabytes apart, above the rest of the address space.
SCATTERED = """
import ctypes, mmap
import numpy as np
from niello.webnn import MLGraphBuilder, ml

def compute(scale):
    context = ml.create_context(device_type="cpu")
    builder = MLGraphBuilder(context)
    x = builder.input("x", data_type="float32", shape=[40])
    graph = builder.build({"y": builder.exp(builder.linear(x, alpha=scale))})
    values = np.linspace(-1, 1, 40, dtype=np.float32)
    np.testing.assert_allclose(context.compute(graph, {"x": values})["y"], np.exp(values * scale), rtol=1e-5)

compute(2)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t

def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))

GAP, HOLES = 2**32, 64
start = reserve(GAP * HOLES)
for size in (2**20, mmap.PAGESIZE):
    while reserve(size) > start:
        pass
for number in range(1, HOLES):
    libc.munmap(ctypes.c_size_t(start + number * GAP), ctypes.c_size_t(mmap.PAGESIZE))
compute(3)
print("loaded")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it depends on where Linux puts new mappings")
def test_a_kernel_reaches_its_constants_when_free_pages_are_far_apart():
    assert run_script(SCATTERED) == "loaded"
