"""The text of small MLIR modules."""


def tensor_function(arguments, result, body):
    """`body` computes %r from %a0, %a1 and so on."""
    parameters = ", ".join(f"%a{k}: {kind}" for k, kind in enumerate(arguments))
    return f"func.func @f({parameters}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


def _on_tensors(m, n, k):
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    return tensor_function([a, b, c], c, f"%r = linalg.matmul ins(%a0, %a1 : {a}, {b}) outs(%a2 : {c}) -> {c}")


def _on_memrefs(m, n, k, layout=""):
    a, b, c = (f"memref<{rows}x{columns}xf32{layout}>" for rows, columns in ((m, k), (k, n), (m, n)))
    return f"""func.func @f(%a: {a}, %b: {b}, %c: {c}) {{
      linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c})
      return
    }}"""


MATMUL = {"tensor": _on_tensors, "memref": _on_memrefs}
