"""Matrix products."""

from __future__ import annotations

from niello.ir.builder import Value
from niello.ir.composites import products, shapes
from niello.ir.composites.determinant import determinant
from niello.ir.composites.einsum import einsum
from niello.onnx.onnx_call import OnnxCall, Table

TABLE = Table(
    Det=lambda call: determinant(call.ranked(0, 2)),
    Einsum=lambda call: einsum(call.get("equation"), call.operands),
    MatMul=lambda call: products.matmul(call[0], call[1]),
)


@TABLE.converts("Gemm")
def gemm(call: OnnxCall) -> Value:
    a = call.ranked(0, 1) if call.opset >= 29 else call.ranked(0, 2, 2)
    if call.get("transA") and a.rank > 1:
        a = shapes.move_axis(a, a.rank - 1, a.rank - 2)
    b = shapes.transpose(call.ranked(1, 2, 2), [1, 0] if call.get("transB") else [0, 1])
    return products.gemm(a, b, call.optional(2), call.get("alpha"), call.get("beta"))
