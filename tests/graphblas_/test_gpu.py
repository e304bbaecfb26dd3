"""GraphBLAS on the GPU: hubs, atomics, and what passes between it and the host."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
from graphblas_.peers import assert_same
from processes import run_script

import niello
from niello import algorithms, graphblas
from niello.compiler import kernels
from niello.engine.lazy.direction import SwitchPoints
from niello.engine.lazy.places import Place
from niello.graphblas import Matrix, Vector, binary, io, monoid, semiring
from niello.runtime import devices

HUB = 100_000  # The software driver ends a thread's loops after 65,535 rounds.

# Rows of every length at which the kernels change their ways, in either direction.
SKEWED = f"""
rng = np.random.default_rng(0)
n = {HUB} + 9
degrees = [3, {HUB}, 0, 31, 32, 33, 64, 65, 4095, 4096, 9000, {HUB} - 7, 1]
rows = np.repeat(np.arange(len(degrees)), degrees)
columns = np.concatenate([rng.permutation(n)[:degree] for degree in degrees])
A = Matrix.from_coo(rows, columns, rng.integers(-9, 9, len(rows)), "FP32", nrows=n, ncols=n)
"""


@pytest.fixture(autouse=True)
def on_the_gpu(gpu):
    with graphblas.use(device="gpu"):
        yield


def solvers_of(source):
    """Those that ran the source, which must give what python-graphblas gives."""
    with niello.trace() as trace:
        assert_same(source)
    return {launch.solver for launch in trace.launches}


def test_a_hub_is_pulled():
    solvers = solvers_of(f"""{SKEWED}
full = Vector.from_dense(rng.integers(-9, 9, n), dtype="FP32")
most = Vector.from_coo(np.arange(5, n), 2.5, "FP32", size=n)
last = Vector.from_coo(np.arange(n - 3 * n // 5, n), True, size=n)
mask = Vector.from_coo([0, 10], True, size=n)
seen += [A.mxv(full, semiring.plus_times).new(), A.mxv(most, semiring.min_plus).new(mask=~mask.S)]
seen += [A.mxv(last, semiring.any_pair).new(), A.reduce_scalar(monoid.plus).new()]
""")
    assert solvers == {"gpu_pull", "gpu_sweep"}


def test_rows_that_are_long_on_average_are_shared():
    """The same kernels then meet short ones, and the totals count each row once."""
    solvers_of("""
rng = np.random.default_rng(0)
for height in (70, 7000):
    degrees = [0, 1, 2, 3, 5, 31, 33, 4200, *rng.integers(0, 80, 60)]
    columns = np.concatenate([rng.permutation(5000)[:degree] for degree in degrees])
    values = rng.integers(-9, 9, len(columns))
    A = Matrix.from_coo(np.repeat(np.arange(68), degrees), columns, values, "FP64", nrows=height, ncols=5000)
    sums = A.mxv(Vector.from_coo(np.arange(9, 5000), 0.5, size=5000), semiring.plus_times).new()
    seen += [sums.reduce(monoid.plus).new(), sums]
""")


@pytest.mark.parametrize(
    ("name", "dtype"), [("plus_times", "INT32"), ("plus_times", "FP64"), ("min_plus", "FP32"), ("max_first", "INT8")]
)
def test_a_hub_is_pushed(monkeypatch, name, dtype):
    monkeypatch.setattr(Place, "switch_points", SwitchPoints(push_edge=1e-3))
    solvers = solvers_of(f"""{SKEWED}
frontier = Vector.from_coo(np.arange(13), rng.integers(-9, 9, 13), "{dtype}", size=n)
mask = Vector.from_coo(np.arange(0, n, 3), True, size=n)
seen.append(frontier.vxm(A, semiring.{name}["{dtype}"]).new(mask=~mask.S))
""")
    assert solvers == {"gpu_push"}


@pytest.mark.parametrize(
    ("name", "count", "pushes"), [("plus_times", 200, True), ("plus_times", HUB, False), ("min_times", HUB, True)]
)
def test_a_long_float32_sum_is_pulled_and_stays_accurate(monkeypatch, name, count, pushes):
    monkeypatch.setattr(Place, "switch_points", SwitchPoints(push_edge=1e-3))
    rows, tenths = np.arange(count), np.full(count, 0.1, np.float32)
    column = Matrix.from_coo(rows, np.zeros(count, int), tenths, nrows=10 * HUB, ncols=2)
    ones = Vector.from_coo(rows, np.ones(count, np.float32), size=10 * HUB)
    with niello.trace() as trace:
        total = ones.vxm(column, name)[0].value
    np.testing.assert_allclose(total, 0.1 if name == "min_times" else count / 10, rtol=2e-5)
    assert ("gpu_push" in {launch.solver for launch in trace.launches}) == pushes


def test_a_push_may_be_masked_by_a_hub_that_is_yet_to_be_pulled():
    solvers = solvers_of(f"""{SKEWED}
most, one = Vector.from_coo(np.arange(5, n), 2.5, "FP32", size=n), Vector.from_coo([1], 1, "FP32", size=n)
sums = A.mxv(most, semiring.plus_times).new()
pushed = one.vxm(A, semiring.plus_times).new(mask=sums.V)
del sums
seen.append(pushed)
""")
    assert "gpu_push" in solvers


def test_a_segment_may_have_more_results_than_a_shader_has_bindings():
    solvers_of("""
few, many = Vector.from_coo([3, 70], [1.5, 2.0], size=99), Vector.from_coo(np.arange(90), np.arange(90.0), size=99)
seen += [few.apply(binary.times, right=float(k)).new() for k in range(12)]
seen[0].wait()
seen += [many.apply(binary.plus, right=float(k)).new().reduce().new() for k in range(12)]
""")


def test_pushes_that_all_meet_in_one_column_lose_no_term():
    solvers = solvers_of("""
n = 30_000
A = Matrix.from_coo(np.arange(n), np.arange(n) % 2, np.arange(n) % 7 - 2.75, nrows=n, ncols=n)
seen.append(Vector.from_coo(np.arange(3000), 0.5, size=n).vxm(A, semiring.plus_times).new())
""")
    assert solvers == {"gpu_push"}


def test_two_hubs_are_multiplied_and_a_hub_is_filtered():
    solvers = solvers_of(f"""{SKEWED}
corner = Matrix.from_coo(*np.indices((13, 13)).reshape(2, -1), True, nrows=n, ncols=n)
seen += [A.mxm(A.T, semiring.plus_times).new(mask=corner.S)]
seen += [A.select(select.valuegt, Scalar.from_value(6, "FP32")).new()]
""")
    assert "gpu_mxm_pull_dots" in solvers
    assert all(name.startswith("gpu_") for name in solvers)


def test_a_hub_gathers_features():
    solvers = solvers_of(f"""{SKEWED}
seen.append(A.mxm(Matrix.from_dense(rng.integers(-9, 9, (n, 3)), dtype="FP32"), semiring.plus_times).new())
""")
    assert "gpu_spmm_pull" in solvers


def test_the_patterns_of_unions_and_products_are_found_on_the_gpu():
    solvers = solvers_of("""
A = Matrix.from_coo([0, 0, 1, 3], [1, 2, 3, 0], [1.0, 2.0, 3.0, 4.0])
seen += [A.mxm(A, semiring.min_plus).new(), A.ewise_add(A.T, binary.minus).new()]
""")
    assert "gpu_mxm_push_pattern" in solvers and all(name.startswith("gpu_") for name in solvers)


def test_patterns_with_hubs_that_span_several_windows():
    solvers_of("""
rng, n = np.random.default_rng(0), 200_000
def rows_of(degrees, height, width):
    columns = np.concatenate([rng.permutation(width)[:degree] for degree in degrees])
    return Matrix.from_coo(np.repeat(np.arange(len(degrees)), degrees), columns, 2, nrows=height, ncols=width)
A = rows_of([0, 1, 5, 8, 9, 64, 65, 129, 300], 10, 300)
B = rows_of([700, 0, 64, 65, *rng.integers(0, 12, 296)], 300, n)
(C := A.mxm(B).new()).wait()
seen += [C, C.ewise_add(rows_of([3, 0, 5000, 1, 0, 70], 10, n), binary.minus).new()]
""")


def test_a_kernel_that_the_gpu_spells_otherwise_is_refused_by_name(gpu):
    with graphblas.use(device="cpu"), niello.trace() as trace:
        Matrix.from_coo([0, 1], [1, 0], [1, 2]).select(">", 1).new().wait()
    (signature,) = (launch._step.kernel.signature for launch in trace.launches if launch.solver == "pattern")
    with pytest.raises(niello.UnsupportedError, match=r"(?s)the gpu device has no kernel.*kept_?entries"):
        kernels.default_kernels([signature], gpu)


def test_without_64_bit_atomics_such_a_product_pulls(monkeypatch):
    connection = devices.create("gpu").connection
    monkeypatch.setattr(connection, "target", dataclasses.replace(connection.target, features=("int64", "float64")))
    monkeypatch.setattr("niello.engine.lazy.queue._places", {})
    source = """
A = Matrix.from_coo(np.arange(999), np.arange(1, 1000), 2.0, "{0}", nrows=1000, ncols=1000)
seen.append(Vector.from_coo([5], 3.0, "{0}", size=1000).vxm(A, semiring.min_plus).new())
"""
    assert solvers_of(source.format("FP32")) == {"gpu_push"}
    assert "gpu_push" not in solvers_of(source.format("FP64"))


@pytest.fixture
def small_world(rng):
    edges = scipy.sparse.random_array((3000, 3000), density=1e-3, rng=rng)
    return io.from_scipy_sparse((edges + edges.T).tocsr())


def test_a_search_pushes_then_pulls_and_pushes_again(small_world):
    with niello.trace() as trace:
        levels = algorithms.bfs(small_world, 0).to_dense(-1)
    products = [launch for launch in trace.launches if launch.frontier is not None]
    assert [launch.frontier for launch in products] == np.bincount(levels[levels >= 0]).tolist()
    assert products[0].solver == products[-1].solver == "gpu_push"
    assert max(products, key=lambda launch: launch.frontier).solver == "gpu_pull"


@pytest.fixture
def traffic(monkeypatch):
    """The bytes of each read from the GPU and of each write to it, as wgpu sees them."""
    from wgpu.backends.wgpu_native import GPUQueue

    reads, writes, read, write = [], [], GPUQueue.read_buffer, GPUQueue.write_buffer

    def counted_read(*arguments):
        reads.append(len(contents := read(*arguments)))
        return contents

    def counted_write(queue, buffer, offset, contents):
        writes.append(contents.nbytes)
        write(queue, buffer, offset, contents)

    monkeypatch.setattr(GPUQueue, "read_buffer", counted_read)
    monkeypatch.setattr(GPUQueue, "write_buffer", counted_write)
    return reads, writes


@pytest.mark.parametrize("name", ["bfs", "sssp", "pagerank", "connected_components"])
def test_only_counts_and_scalars_come_back_between_iterations(small_world, traffic, name):
    def run():
        return getattr(algorithms, name)(small_world, *[0] * (name in ("bfs", "sssp")))

    (reads, writes), vector_bytes = traffic, 4 * small_world.nrows
    run().wait()  # The matrix goes to the GPU, and its transpose is made.
    reads.clear(), writes.clear()
    (result := run()).wait()
    assert len(reads) > 5
    assert max(reads) <= 64
    assert sum(count >= vector_bytes for count in writes) <= 7  # The parts of the vectors that it starts from.
    result.to_coo()
    assert max(reads) >= vector_bytes


def test_values_follow_the_device_and_can_be_edited():
    A = Matrix.from_coo(np.arange(999), np.arange(1, 1000), np.arange(999) % 2 + 1.0, nrows=1000, ncols=1000)
    v, everything = Vector.from_coo([0, 10], 1.0, size=1000), Vector.from_scalar(0.0, 1000)
    for device in ["gpu", "cpu", "gpu", "reference", "gpu", "cpu"]:
        with graphblas.use(device=device):
            v << v.vxm(A, semiring.min_plus)
            everything(binary.plus) << v
            A << A.apply(binary.plus, right=1.0)
    assert v.to_dict() == {6: 25.0, 16: 25.0}
    v << v.vxm(A, semiring.min_plus)
    earlier = v.dup()
    v[3] = 0.5
    assert (v[7].new().value, v[8].new().value, A[1, 2].new().value) == (32.0, None, 8.0)
    assert (v.reduce(monoid.plus).new().value, earlier.nvals) == (64.5, 2)
    assert everything.reduce(monoid.plus).new().value == 2 * (2 + 5 + 8 + 13 + 18 + 25)


def test_a_vector_past_the_limit_of_a_buffer_is_refused_and_not_lost(limit):
    limit(tensor_bytes=2**23)
    v = Vector.from_coo([3], 1.5, size=2**20 + 1)
    with pytest.raises(niello.DeviceError, match="limits a buffer"):
        (v + v).new().wait()
    assert v.to_dict() == {3: 1.5}


def test_a_lost_gpu_takes_its_values_with_it_and_is_opened_again():
    script = """
import niello, warnings
from niello.graphblas import Matrix, Vector, use
from niello.runtime.devices.gpu import adapter
warnings.simplefilter("ignore")
use(device="gpu")
A = Matrix.from_coo([0, 1], [1, 0], [2.0, 3.0])
(gone := A.mxv(Vector.from_dense([1.0, 1.0])).new()).wait()
adapter.connect().device.destroy()
for look in (gone.to_dense, lambda: (gone + gone).new().wait()):
    try:
        look()
    except niello.DeviceError as error:
        print("was lost" in str(error))
print(A.mxv(Vector.from_dense([1.0, 2.0])).new().to_dense().tolist())
"""
    assert run_script(script) == "True\nTrue\n[4.0, 3.0]"
