"""Calling, scheduling, inspecting and loading a user's module, and what happens to bad input."""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlir_modules import MATMUL, tensor_function

import niello
import niello.mlir
from niello.mlir import jit, schedules

SMALL, FREE = MATMUL["tensor"](4, 6, 5), MATMUL["tensor"]("?", "?", "?")
VECTOR = "tensor<?xf32>"


def operands(rng, m=4, n=6, k=5):
    return [rng.standard_normal(shape, np.float32) for shape in [(m, k), (k, n), (m, n)]]


def schedule_text(*lines, name="linalg.matmul"):
    return f"""transform.named_sequence @__transform_main(%root: !transform.any_op {{transform.readonly}}) {{
      %op = transform.structured.match ops{{["{name}"]}} in %root : (!transform.any_op) -> !transform.any_op
      {" ".join(lines)}
      transform.yield
    }}"""


def in_module(*parts):
    return f"module attributes {{transform.with_named_sequence}} {{\n{' '.join(parts)}\n}}"


TILE = """%tile, %loop = transform.structured.tile_using_for %op tile_sizes [0, 3]
    : (!transform.any_op) -> (!transform.any_op, !transform.any_op)"""


def tile_columns(module):
    schedules.tile(schedules.match(module, "linalg.matmul"), [0, 3])


@pytest.mark.parametrize("name", ["mlir_matmul", "mlir_tile_sweep"])
def test_example(name):
    script = Path(__file__).parents[2] / "examples" / f"{name}.py"
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert ("matches NumPy" if name == "mlir_matmul" else "the best tile is") in result.stdout


@pytest.mark.parametrize(
    ("source", "schedule"),
    [
        (SMALL, schedule_text(TILE)),
        (SMALL, in_module(schedule_text(TILE))),
        (SMALL, tile_columns),
        (SMALL, lambda: schedule_text(TILE)),
        (SMALL + in_module(schedule_text(TILE)), None),
        (in_module(SMALL, schedule_text(TILE)), None),
    ],
    ids=["bare", "module", "function", "function of nothing", "nested beside", "beside"],
)
def test_own_schedule(rng, source, schedule):
    function, (a, b, c) = jit(source, schedule), operands(rng)
    np.testing.assert_allclose(function(a, b, c), c + a @ b, atol=1e-5)
    assert "tensor<4x3xf32>" in function.ir("scheduled")
    assert function.verify(a, b, c) < 1e-6


def test_each_stage_can_be_read():
    function = jit(SMALL)
    marks = {"payload": "linalg.matmul", "schedule": "tile_using_for", "scheduled": "vector.", "bufferized": "memref<"}
    for stage, mark in (marks | {"lowered": "llvm.func", "llvm": "define", "asm": "niello_packed"}).items():
        assert mark in function.ir(stage)
    assert jit(SMALL, function.ir("schedule")).ir("scheduled") == function.ir("scheduled")
    with pytest.raises(ValueError, match="the stages are payload, "):
        function.ir("final")


def test_own_pipeline(rng):
    pipeline = """one-shot-bufferize{bufferize-function-boundaries}, convert-linalg-to-loops, expand-strided-metadata,
        lower-affine, convert-scf-to-cf, convert-to-llvm, reconcile-unrealized-casts"""
    a, b, c = operands(rng)
    np.testing.assert_allclose(jit(SMALL, tile_columns, pipeline=pipeline)(a, b, c), c + a @ b, atol=1e-5)
    with pytest.raises(niello.CompileError, match=r"not lowered: .*linalg.matmul at .*<module>.:2:"):
        jit(SMALL, "", pipeline="canonicalize")
    with pytest.raises(niello.CompileError, match="no-such-pass"):
        jit(SMALL, "", pipeline="no-such-pass")
    with pytest.raises(niello.CompileError, match="must keep the arguments and results"):
        jit(
            SMALL,
            "",
            pipeline=pipeline.replace(
                "convert-linalg",
                "buffer-results-to-out-params{modify-public-functions add-result-attr}, convert-linalg",
            ).replace("boundaries}", "boundaries function-boundary-type-conversion=identity-layout-map}"),
        )


def test_verify_catches_a_schedule_that_changes_the_result(rng):
    replace = """%new = transform.structured.replace %op { "arith.constant"() <{value = dense<1.0> : tensor<4x6xf32>}>
        : () -> tensor<4x6xf32> } : (!transform.any_op) -> !transform.any_op"""
    kind = "tensor<4x6xf32>"
    source = tensor_function([kind], kind, f"%c = arith.constant dense<2.0> : {kind}\n%r = arith.addf %a0, %c : {kind}")
    with pytest.raises(AssertionError, match="result0 differs from the plain lowering"):
        jit(source, schedule_text(replace, name="arith.constant")).verify(operands(rng)[2])


@pytest.mark.parametrize(
    "layout", ["", ", strided<[?, ?], offset: ?>", ", strided<[1, ?], offset: 3>", ", strided<[40, 2]>"]
)
def test_any_strides(rng, layout):
    function = jit(MATMUL["memref"](4, 6, 5, layout))
    a, b = (
        np.broadcast_to(rng.standard_normal(5, np.float32), (4, 5)),
        rng.standard_normal((6, 10), np.float32)[::-1, ::2].T,
    )
    whole = np.zeros((6, 9), np.float32)
    assert function(a, b, whole[:, 1::2].T) is None
    np.testing.assert_allclose(whole[:, 1::2].T, a @ b, atol=1e-5)
    assert not whole[:, ::2].any()


def test_results_of_every_kind_are_the_callers_own():
    kinds = f"{VECTOR}, i1, tensor<2xi8>, {VECTOR}, f16, {VECTOR}"
    source = f"""func.func @f(%x: {VECTOR}, %n: index, %h: f16) -> ({kinds}) {{
      %one = arith.constant 1.0 : f32
      %e = tensor.empty(%n) : {VECTOR}
      %ones = linalg.fill ins(%one : f32) outs(%e : {VECTOR}) -> {VECTOR}
      %table = arith.constant dense<[3, -4]> : tensor<2xi8>
      %true = arith.constant true
      return %x, %true, %table, %ones, %h, %ones : {kinds}
    }}"""
    function, x = jit(source), np.arange(3, dtype=np.float32)
    for count in (70, 0, 2):
        results = function(x, count, 0.5)
        assert [y.tolist() for y in results] == [[0, 1, 2], True, [3, -4], [1] * count, 0.5, [1] * count]
        for number in (0, 2, 3):
            results[number][...] = 9
        assert (x.tolist(), results[5].tolist()) == ([0, 1, 2], [1] * count)
    assert jit("func.func @f(%x: f64) -> f64 { %y = math.sqrt %x : f64 return %y : f64 }")(9) == 3


def test_memory_is_given_back(rng):
    class Usage(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    if not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("this C library does not report its heap")
    libc.mallinfo2.restype = Usage
    function, arrays, used = jit(FREE), operands(rng, 64, 200, 64), []
    for _ in range(200):
        function(*arrays)
        used.append(libc.mallinfo2().counts[4] + libc.mallinfo2().counts[7])
    assert used[-1] - used[10] < 100_000


def test_it_is_a_kernel_and_is_traced(rng, empty_cache):
    a, b, c = operands(rng)
    with niello.trace() as trace:
        jit(FREE)
        function = jit(FREE)
        function(a, b, c)
    (launch,) = trace.launches
    assert (trace.compiled, launch.solver, launch.ops) == (1, "mlir", ("linalg.matmul",))
    result = np.empty_like(c)
    assert function.kernel.run([4, 5, 6], [a, b, c], [result]).seconds > 0
    np.testing.assert_allclose(result, c + a @ b, atol=1e-5)


def test_descriptors_work_with_mlirs_own_engine():
    script = '''
import numpy as np, ctypes
from mlir import execution_engine, ir
from niello.mlir import jit, memref_array, memref_descriptor, packed_arguments
text = """func.func @f(%x: memref<?xf32, strided<[?], offset: ?>>, %at: index) -> f32 {
  %y = memref.load %x[%at] : memref<?xf32, strided<[?], offset: ?>>
  return %y : f32
}"""
with ir.Context():
    engine = execution_engine.ExecutionEngine(ir.Module.parse(jit(text).ir("lowered")))
x, result = np.arange(9, dtype=np.float32)[::-2], ctypes.c_float()
engine.lookup("f")(packed_arguments(x, np.int64(1), result))
print(result.value, memref_array(memref_descriptor(x), x.dtype).tolist())'''
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "6.0 [8.0, 6.0, 4.0, 2.0, 0.0]\n", result.stderr


def test_mlir_stays_out_of_the_callers_process_even_if_that_is_mlir_py(tmp_path):
    script = f"""
import sys, niello.mlir, niello.stablehlo
from niello.mlir.schedules import match, tile
niello.mlir.jit({SMALL!r}, lambda module: tile(match(module, "linalg.matmul"), [2]))
assert not {{"mlir", "jax"}} & sys.modules.keys()"""
    (tmp_path / "mlir.py").write_text(script)
    subprocess.run([sys.executable, tmp_path / "mlir.py"], check=True)


def test_file_with_a_byte_order_mark(rng, tmp_path):
    path, (a, b, c) = tmp_path / "matmul.mlir", operands(rng)
    path.write_text(SMALL, encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_allclose(jit(path, "")(a, b, c), c + a @ b, atol=1e-5)


def test_wrong_arrays_are_refused(rng):
    a, b, c = operands(rng)
    for source in (SMALL, FREE):
        with pytest.raises(niello.ShapeError, match=r"'arg1' has shape \[4, 6\]"):
            jit(source)(a, b[1:], c)
    for arrays, message in [
        ((a, b), "takes 3 arguments, not 2"),
        ((a, b, c.astype(float)), "'arg2' has type float64"),
        ((a[0], b, c), "rank 2, not 1"),
        ((a, b, np.broadcast_to(c, c.shape)), "writes to input 'arg2', but that array is read-only"),
        ((a, b, c.tolist()), "'arg2' is written to"),
    ]:
        with pytest.raises(niello.NielloError, match=message):
            jit(MATMUL["memref"](4, 6, 5))(*arrays)


def test_slice_beyond_a_dynamic_size_is_refused_through_a_call():
    part = "tensor<4xf32>"
    source = tensor_function([VECTOR], part, f"%r = tensor.extract_slice %a0[2] [4] [2] : {VECTOR} to {part}")
    source += tensor_function([VECTOR], part, f"%r = call @f(%a0) : ({VECTOR}) -> {part}").replace("@f(%a0:", "@g(%a0:")
    assert jit(source)(np.arange(9, dtype=np.float32)).tolist() == [2, 4, 6, 8]
    with pytest.raises(niello.ShapeError, match=r"tensor.extract_slice at <module>:2:\d+, which needs 9 <= 8"):
        jit(source)(np.arange(8, dtype=np.float32))


@pytest.mark.parametrize("writes", [False, True])
def test_function_that_calls_itself_on_the_rest_of_its_argument(writes):
    row = "memref<?xf32, strided<[1], offset: ?>>"
    function = jit(f"""func.func @main(%x: {row}) -> f32 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = memref.dim %x, %c0 : {row}
      %first = memref.load %x[%c0] : {row}
      %is_last = arith.cmpi eq, %n, %c1 : index
      %total = scf.if %is_last -> f32 {{
        scf.yield %first : f32
      }} else {{
        %m = arith.subi %n, %c1 : index
        %rest = memref.subview %x[1] [%m] [1] : {row} to {row}
        %others = func.call @main(%rest) : ({row}) -> f32
        %sum = arith.addf %first, %others : f32
        scf.yield %sum : f32
      }}
      {f"memref.store %total, %x[%c0] : {row}" if writes else ""}
      return %total : f32
    }}""")
    x = np.array([1, 2, 3, 4], np.float32)
    x.flags.writeable = writes
    assert function(x) == 10
    assert x.tolist() == ([10, 9, 7, 4] if writes else [1, 2, 3, 4])


def test_failed_assertion_raises():
    function = jit('func.func @f(%ok: i1) -> i1 { cf.assert %ok, "it is not so" return %ok : i1 }')
    with pytest.raises(niello.NielloError, match="it is not so"):
        function(False)
    assert function(True)


def aborts(module):
    """MLIR asserts that the axis exists."""
    from mlir import ir

    ir.VectorType.get([4], ir.F32Type.get()).is_dynamic_dim(7)


@pytest.mark.parametrize(
    ("source", "schedule", "message"),
    [
        (SMALL.replace("%a1 :", "%b :"), None, r"<module>:2:\d+: use of undeclared SSA value"),
        (SMALL.replace("5x6", "7x6"), None, r"<module>:2:\d+: 'linalg.matmul' op inferred"),
        (SMALL, schedule_text("transform.nonsense"), r"<schedule>:3:\d+: custom op 'transform.nonsense' is unknown"),
        (
            SMALL,
            schedule_text(TILE, name="func.return"),
            r"(?s)applying the schedule failed.*<schedule>.?:3:\d+.*TilingInterface",
        ),
        (SMALL, schedule_text(TILE, name="linalg.fill"), r"<schedule>:2:\d+ finds no linalg.fill"),
        (SMALL, lambda x: schedules.tile(schedules.match(x, "func.return"), [2]), r"(?s)test_jit.py.?:\d+.*Tiling"),
        (SMALL, lambda x: 1 / 0, r"(?s)test_jit.py.*ZeroDivisionError"),
        (SMALL, in_module(), "needs one transform.named_sequence"),
        (SMALL, aborts, "(?s)process died.*Assertion"),
    ],
    ids=range(9),
)
def test_bad_module_or_schedule(rng, source, schedule, message):
    with pytest.raises(niello.CompileError, match=message):
        jit(source, schedule)
    assert jit(SMALL, tile_columns).verify(*operands(rng)) < 1e-6


def test_function_is_chosen_or_asked_for():
    source = "\n".join(
        f"func.func @{name}() -> i8 {{ %r = arith.constant {k} : i8 return %r : i8 }}" for k, name in enumerate("fg")
    )
    assert jit(source, entry="g")() == 1
    with pytest.raises(ValueError, match="not clear which function to call; the module defines 'f', 'g'"):
        jit(source)
    with pytest.raises(niello.UnsupportedError, match=r"tensor<\*xf32>"):
        jit("func.func @f(%x: tensor<*xf32>) { return }")


@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_file_as_a_model_and_on_the_command_line(rng, tmp_path, kind):
    path = tmp_path / "matmul.mlir"
    path.write_text(MATMUL[kind]("?", 6, "?"))
    model, (a, b, c) = niello.load(path), operands(rng)
    assert [x.shape for x in model.inputs] == [("arg0_0", "arg0_1"), ("arg0_1", 6), ("arg0_0", 6)]
    (result,) = model.run({"arg0": a, "arg1": b, "arg2": c}).values()
    np.testing.assert_allclose(result, c + a @ b, atol=1e-5)
    assert "linalg.matmul" in str(model.explain())

    command = [sys.executable, "-m", "niello", "run", path, "--verify"]
    assert "verified against" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    path.write_text("func.func @f(")
    failed = subprocess.run(command, capture_output=True, text=True)
    assert (failed.returncode, "Traceback" in failed.stderr, f"{path}:1:" in failed.stderr) == (2, False, True)


@pytest.mark.parametrize("source", [SMALL, FREE], ids=["static", "dynamic"])
def test_schedule_with_forall_masks_and_its_own_bufferization(rng, source):
    any_op = "!transform.any_op"
    schedule = schedule_text(
        f"%a, %all = transform.structured.tile_using_forall %op tile_sizes [3, 4] : ({any_op}) -> ({any_op}, {any_op})",
        f"%b, %k = transform.structured.tile_using_for %a tile_sizes [0, 0, 2] : ({any_op}) -> ({any_op}, {any_op})",
        f"transform.structured.vectorize %b vector_sizes [3, 4, 2] : {any_op}",
        f'%f = transform.structured.match ops{{["func.func"]}} in %root : ({any_op}) -> {any_op}',
        f"transform.apply_patterns to %f {{ transform.apply_patterns.vector.lower_masked_transfers }} : {any_op}",
        "%new = transform.bufferization.one_shot_bufferize %root {bufferize_function_boundaries = true}",
        f": ({any_op}) -> {any_op}",
    ).replace("readonly", "consumed")
    a, b, c = operands(rng)
    np.testing.assert_allclose(jit(source, schedule)(a, b, c), c + a @ b, atol=1e-5)


@pytest.mark.parametrize("name", ["matmul.mlir", "matmul.niello"])
def test_options_that_cannot_apply_are_refused(tmp_path, name):
    (tmp_path / "matmul.mlir").write_text(SMALL)
    niello.load(tmp_path / "matmul.mlir").save(tmp_path / "matmul.niello")
    niello.load(tmp_path / name, threads=1, precision="f32")
    with pytest.raises(ValueError, match="threads must be 1"):
        niello.load(tmp_path / name, threads=2)
    with pytest.raises(ValueError, match="precision"):
        niello.load(tmp_path / name, precision="bf16")
