"""Elements that do not fill their bytes lie in memory in one way, for scalars and for vectors."""

import numpy as np
import pytest
from mlir_modules import tensor_function

from niello.mlir import jit, schedules

MAP = "affine_map<(i, j) -> (i, j)>"


def mapped(result, operand, source, target, body):
    kinds = [f"tensor<3x19x{element}>" for element in (source, target)]
    return f"""{result}.empty = tensor.empty() : {kinds[1]}
      {result} = linalg.generic {{indexing_maps = [{MAP}, {MAP}], iterator_types = ["parallel", "parallel"]}}
        ins({operand} : {kinds[0]}) outs({result}.empty : {kinds[1]}) {{
        ^bb0(%x: {source}, %old: {target}):
          {body}
          linalg.yield %y : {target}
      }} -> {kinds[1]}
    """


def vectorized(module):
    schedules.vectorize(schedules.match(module, "func.func"))


def test_vectorised_comparison_gives_bytes(rng):
    body = mapped("%r", "%a0", "f32", "i1", "%zero = arith.constant 0.0 : f32 %y = arith.cmpf ogt, %x, %zero : f32")
    x = rng.standard_normal((3, 19), np.float32)
    result = jit(tensor_function(["tensor<3x19xf32>"], "tensor<3x19xi1>", body), vectorized)(x)
    np.testing.assert_array_equal(result.view(np.uint8), x > 0)


def test_vectorised_map_reads_bytes(rng):
    body = mapped("%r", "%a0", "i1", "i32", "%y = arith.extui %x : i1 to i32")
    x = rng.random((3, 19)) < 0.5
    np.testing.assert_array_equal(jit(tensor_function(["tensor<3x19xi1>"], "tensor<3x19xi32>", body), vectorized)(x), x)


@pytest.mark.parametrize("bits", [1, 2, 4, 12, 24])
def test_scalars_read_what_a_vector_stored(rng, bits):
    function = jit(f"""func.func @f(%in: memref<16xi32>, %out: memref<16xi32>) {{
      %0 = arith.constant 0 : index
      %buffer = memref.alloc() : memref<16xi{bits}>
      %wide = vector.load %in[%0] : memref<16xi32>, vector<16xi32>
      %narrow = arith.trunci %wide : vector<16xi32> to vector<16xi{bits}>
      vector.store %narrow, %buffer[%0] : memref<16xi{bits}>, vector<16xi{bits}>
      affine.for %i = 0 to 16 {{
        %x = memref.load %buffer[%i] : memref<16xi{bits}>
        %y = arith.extui %x : i{bits} to i32
        memref.store %y, %out[%i] : memref<16xi32>
      }}
      return
    }}""")
    x, y = rng.integers(0, 2**31, (2, 16), np.int32)
    function(x, y)
    np.testing.assert_array_equal(y, x % 2**bits)


@pytest.mark.parametrize(
    ("read", "write"),
    [
        (
            "vector.transfer_read %in[%0], %false : memref<?xi1>, V",
            "vector.transfer_write %v, %out[%0] : V, memref<?xi1>",
        ),
        (
            "vector.expandload %in[%0], %mask, %none : memref<?xi1>, V, V into V",
            "vector.compressstore %out[%0], %mask, %v : memref<?xi1>, V, V",
        ),
        (
            "vector.gather %in[%0][%steps], %mask, %none : memref<?xi1>, vector<16xindex>, V, V into V",
            "vector.scatter %out[%0][%steps], %mask, %v : memref<?xi1>, vector<16xindex>, V, V",
        ),
    ],
)
def test_masked_accesses(rng, read, write):
    text = f"""func.func @f(%in: memref<?xi1>, %out: memref<?xi1>) {{
      %0 = arith.constant 0 : index
      %false = arith.constant false
      %none = arith.constant dense<false> : V
      %all = arith.constant dense<true> : V
      %count = memref.dim %in, %0 : memref<?xi1>
      %mask = vector.create_mask %count : V
      %steps = vector.step : vector<16xindex>
      %read = {read}
      %v = arith.xori %read, %all : V
      {write}
      return
    }}"""
    x, y = rng.random(11) < 0.5, np.zeros(16, bool)
    jit(text.replace("V", "vector<16xi1>"))(x, y[:11])
    np.testing.assert_array_equal(y.view(np.uint8), [*~x, *[0] * 5])


def test_buffer_of_vectors(rng):
    function = jit("""func.func @f(%x: memref<2x3x16xi1>, %i: index, %j: index) {
      %0 = arith.constant 0 : index
      %false = arith.constant false
      %buffer = memref.alloc() : memref<2xvector<2x3x16xi1>>
      %v = vector.transfer_read %x[%0, %0, %0], %false : memref<2x3x16xi1>, vector<2x3x16xi1>
      %all = arith.constant dense<true> : vector<2x3x16xi1>
      %not = arith.xori %v, %all : vector<2x3x16xi1>
      memref.store %not, %buffer[%i] : memref<2xvector<2x3x16xi1>>
      memref.store %v, %buffer[%j] : memref<2xvector<2x3x16xi1>>
      %w = memref.load %buffer[%0] : memref<2xvector<2x3x16xi1>>
      vector.transfer_write %w, %x[%0, %0, %0] : vector<2x3x16xi1>, memref<2x3x16xi1>
      return
    }""")
    x = rng.random((2, 3, 16)) < 0.5
    function(y := x.copy(), 0, 1)
    np.testing.assert_array_equal(y, ~x)
