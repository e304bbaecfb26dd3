"""The contract of every registered solver. A new solver needs a workload here that reaches it."""

import dataclasses
import functools
import itertools
import random
import re

import numpy as np
import pytest
import scipy.sparse
from conftest import unavailable
from onnx_models import floats, model_of, node

import niello
from niello import graphblas, stablehlo
from niello.compiler import kernels
from niello.compiler.backends.cpu.backend import BACKEND as CPU
from niello.compiler.backends.gpu.backend import BACKEND as GPU
from niello.compiler.backends.solver import construct_build_options
from niello.graphblas import Matrix, Vector, binary, io, semiring
from niello.runtime import devices
from niello.runtime.devices.cpu import target
from niello.tuning import HEURISTIC_INIT_REQUEST, PerfDb

each_solver = pytest.mark.parametrize("solver", CPU.solvers + GPU.solvers, ids=lambda solver: solver.name)
SAMPLES = 3
SORT = """
func.func @main(%arg0: tensor<3x50xf32>) -> tensor<3x50xf32> {
  %0 = "stablehlo.sort"(%arg0) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %1 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  }) {dimension = 1 : i64, is_stable = true} : (tensor<3x50xf32>) -> tensor<3x50xf32>
  return %0 : tensor<3x50xf32>
}
"""
_device_numbers = itertools.count()


def onnx_workload(nodes, feeds, constants=None, free_axes=(0,)):
    inputs = {
        name: (x.dtype, [f"size{extent}" if axis in free_axes else extent for axis, extent in enumerate(x.shape)])
        for name, x in feeds.items()
    }
    proto = model_of(nodes, inputs, constants)
    return lambda device: list(niello.load(proto, device=device).run(feeds).values())


def sparse_workload(compute, masked=False):
    def run(device):
        edges = scipy.sparse.random_array((60, 60), density=0.08, format="csr", rng=np.random.default_rng(0))
        with graphblas.use(device=device):
            one, full = Vector.from_coo([3], [2.0], size=60), Vector.from_dense(np.arange(60.0))
            matrix = io.from_scipy_sparse(edges)
            return compute(matrix, one, full).new(mask=matrix.S if masked else None).to_coo()

    return run


relu = onnx_workload([node("Relu", "x")], {"x": floats(5, 1001)})
push = sparse_workload(lambda a, one, full: one.vxm(a, semiring.plus_times))
square = sparse_workload(lambda a, one, full: a.mxm(a))
WORKLOADS = {
    "attention": onnx_workload(
        [
            node("Transpose", "k", "t", perm=[0, 2, 1]),
            node("MatMul", "q t", "s"),
            node("Softmax", "s", "w"),
            node("MatMul", "w v"),
        ],
        {"q": floats(2, 41, 19), "k": floats(2, 70, 19), "v": floats(2, 70, 35)},
        free_axes=(0, 1, 2),
    ),
    "matmul": onnx_workload([node("Gemm", "x w b")], {"x": floats(101, 300)}, {"w": floats(300, 70), "b": floats(70)}),
    "narrow_matmul": onnx_workload(
        [node("Cast", "w", "wide", to=1), node("Gemm", "x wide b")],
        {"x": floats(101, 302)},
        {"w": floats(302, 70).astype(np.float16), "b": floats(70)},
    ),
    "outer_sums": onnx_workload([node("Gemm", "x g", transA=1)], {"x": floats(2100, 201), "g": floats(2100, 70) / 32}),
    "gates": onnx_workload(
        [node("LSTM", "x w r", hidden_size=70)],
        {"x": floats(3, 13, 5)},
        {"w": floats(1, 280, 5), "r": floats(1, 280, 70) / 8},
        free_axes=(0, 1),
    ),
    "winograd": onnx_workload([node("Conv", "x w")], {"x": floats(2, 48, 23, 21)}, {"w": floats(48, 48, 3, 3)}),
    "conv": onnx_workload([node("Conv", "x w")], {"x": floats(2, 30, 9, 11)}, {"w": floats(20, 30, 2, 3)}),
    "depthwise_conv": onnx_workload(
        [node("Conv", "x w", group=21)], {"x": floats(2, 21, 6, 7)}, {"w": floats(21, 1, 3, 3)}
    ),
    "sliding_depthwise": onnx_workload(
        [node("Conv", "x w b", group=137, pads=[1, 2, 0, 3], strides=[1, 2])],
        {"x": floats(2, 137, 6, 39)},
        {"w": floats(137, 1, 3, 5), "b": floats(137)},
        free_axes=(0, 2, 3),
    ),
    "split_reduction": onnx_workload([node("ReduceL2", "x")], {"x": floats(301, 1001)}),
    "histogram": onnx_workload(
        [node("ScatterElements", "base at x", reduction="add")],
        {"base": np.arange(5000), "at": np.arange(200_003) ** 2 % 5000, "x": np.arange(200_003) % 7},
    ),
    "row_reduction": onnx_workload([node("Softmax", "x")], {"x": floats(5, 131)}),
    "elementwise": relu,
    "general": relu,
    "merge_sort": lambda device: list(stablehlo.load(SORT, device=device).run({"arg0": floats(3, 50)}).values()),
    "spmm_pull": sparse_workload(lambda a, one, full: a.mxm(Matrix.from_dense(floats(60, 37, dtype=np.float64)))),
    "pull": sparse_workload(lambda a, one, full: a.mxv(full)),
    "push": push,
    "sweep": sparse_workload(lambda a, one, full: full.select(">", 5.0)),
    "list_sweep": sparse_workload(lambda a, one, full: one.apply(binary.times, right=3.0)),
    "mxm_pull_dots": sparse_workload(lambda a, one, full: a.mxm(a.T), masked=True),
    "mxm_push_rows": square,
    "mxm_push_pattern": square,
    "pattern": sparse_workload(lambda a, one, full: a.ewise_add(a.T, binary.plus)),
    "closure": sparse_workload(lambda a, one, full: one.closure(a, 0.25)[:]),
    "link": sparse_workload(lambda a, one, full: a.link()),
    "triangles": sparse_workload(lambda a, one, full: full.apply(binary.times, a.mxm(a).triangles())),
    "local_moves": sparse_workload(lambda a, one, full: (a + a.T).local_moves()),
    "gpu_matvec": onnx_workload(
        [node("Gemm", "x w b")], {"x": floats(3, 300)}, {"w": floats(300, 68), "b": floats(68)}, free_axes=()
    ),
    "gpu_pull": sparse_workload(lambda a, one, full: Matrix.from_dense(floats(3, 70_001)).reduce_rowwise()),
    "gpu_entry_rows": sparse_workload(lambda a, one, full: a.apply("rowindex")),
}


def workload_of(solver):
    """A GPU solver may share that of its namesake."""
    return WORKLOADS.get(solver.name) or WORKLOADS[solver.name.removeprefix("gpu_")]


def device_of(solver):
    try:
        return devices.create(solver.device)
    except niello.DeviceError as error:
        return unavailable(str(error))


@functools.cache
def target_of(solver):
    return device_of(solver).target


def run_with(solver, config=None):
    """The workload's results with `solver` wherever it applies, and those signatures."""
    signatures = []

    def substitute(step):
        signature = step.kernel.signature
        if not solver.is_applicable(signature, target_of(solver)):
            return step
        signatures.append(signature)
        choice = kernels.Choice(signature, solver, config or solver.default_config(signature, target_of(solver)))
        return dataclasses.replace(step, kernel=kernels.build([choice], target_of(solver))[0])

    class Substituting(type(device_of(solver))):
        load_control = None  # So that the stages of a loop are loaded here too.

        def load(self, stage, constants):
            return super().load(dataclasses.replace(stage, steps=tuple(map(substitute, stage.steps))), constants)

    niello.register_device(name := f"substituting {next(_device_numbers)}", lambda _: Substituting())
    return workload_of(solver)(name), signatures


@functools.cache
def signature_for(solver):
    _, signatures = run_with(solver)
    assert signatures, f"the workload does not reach {solver.name}"
    return signatures[0]


@each_solver
def test_its_default_and_every_config_that_it_lists_are_valid_and_can_be_stored(solver, tmp_path):
    signature, database = signature_for(solver), PerfDb(tmp_path / "perf.db", target_of(solver))
    space, sizes = list(solver.search_space(signature, target_of(solver))), [7] * len(signature.sizes)
    assert [solver.next_config(signature, target_of(solver), config) for config in space] == [*space[1:], None][
        : len(space)
    ]
    for config in [solver.default_config(signature, target_of(solver)), *space]:
        assert solver.is_valid_config(signature, target_of(solver), config)
        database.store(signature, solver, config, sizes)
        assert database.load(signature, solver, sizes) == config
    for config in space:
        assert construct_build_options(config) == {"perf_config": config}
        assert solver.get_solution(signature, target_of(solver), config).build_options == {"perf_config": config}


@each_solver
def test_its_configs_compute_the_right_answer(solver):
    space = list(solver.search_space(signature_for(solver), target_of(solver)))
    expected = workload_of(solver)("reference")
    for config in [None, *random.Random(0).sample(space, min(SAMPLES, len(space)))]:
        for actual, wanted in zip(run_with(solver, config)[0], expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max(), err_msg=str(config))


@each_solver
def test_the_request_for_a_heuristic(solver, tmp_path):
    signature, database, request = (
        signature_for(solver),
        PerfDb(tmp_path / "perf.db", target_of(solver)),
        HEURISTIC_INIT_REQUEST,
    )
    assert solver.is_valid_config(signature, target_of(solver), request)
    assert solver.next_config(signature, target_of(solver), request) is None
    assert "perf_config" not in solver.get_solution(signature, target_of(solver), request).build_options
    database.store(signature, solver, request, sizes := [7] * len(signature.sizes))
    assert database.load(signature, solver, sizes) == request

    (heuristic,) = kernels.build([kernels.Choice(signature, solver, request)], target_of(solver))
    assert bool(heuristic.config) == any(True for _ in solver.search_space(signature, target_of(solver)))
    if heuristic.config:
        resolved = solver.parse_config(heuristic.config)
        assert resolved != request and solver.is_valid_config(signature, target_of(solver), resolved)
        assert (
            kernels.build([kernels.Choice(signature, solver, resolved)], target_of(solver))[0].binary
            == heuristic.binary
        )


@pytest.mark.parametrize("cpu", ["haswell", "znver5"])
@pytest.mark.parametrize("name", ["matmul", "winograd", "attention"])
def test_no_tile_spills_its_accumulators(name, cpu):
    signature, solver, chosen = signature_for(CPU.solver(name)), CPU.solver(name), target.named(cpu)
    if name == "matmul":  # Its weights are packed for one target, so this one needs weights that are an input.
        feeds = {"x": floats(48, 64), "w": floats(64, 64)}
        (signature,) = niello.load(model_of([node("MatMul", "x w")], feeds)).signatures
    (kernel,) = kernels.build([kernels.Choice(signature, solver, HEURISTIC_INIT_REQUEST)], chosen)
    tiles = re.split(r"\n(?:dot_)?tile_\w+:", kernels.listings([(kernel, "asm")])[0])[1:]
    assert tiles and not [line for tile in tiles for line in tile.splitlines() if "%rsp" in line and "mm" in line]
