"""The text of small MLIR modules."""

import random

import numpy as np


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


def random_generic(seed):
    """A `linalg.generic` with random maps, perhaps between a fill and a map, and arrays for it."""
    draw = random.Random(seed)
    kind, loops = draw.choice(["tensor", "tensor", "memref"]), range(draw.randint(1, 4))
    extents = [draw.choice([1, 2, 3, 7, 16, 26, 37]) for _ in loops]
    declared = ["?" if draw.random() < 0.3 else extent for extent in extents]

    def some_loops():
        chosen = draw.sample(loops, draw.randint(0, len(loops)))
        return sorted(chosen) if draw.random() < 0.6 else chosen

    operands = [some_loops() for _ in range(draw.randint(2, 3))]
    operands[0] += [loop for loop in loops if not any(loop in axes for axes in operands)]
    if seed % 2 and len(operands) == 3:  # A contraction.
        for k in (0, 1):
            operands[k] += [x for x in loops if x not in operands[k] and x not in operands[2]]
    *ins, out = types = [f"{kind}<{''.join(f'{declared[loop]}x' for loop in axes)}f32>" for axes in operands]
    listed = [", ".join(f"d{loop}" for loop in axes) for axes in (loops, *operands)]
    maps = ", ".join(f"affine_map<({listed[0]}) -> ({axes})>" for axes in listed[1:])
    iterators = ", ".join('"parallel"' if loop in operands[-1] else '"reduction"' for loop in loops)
    names = [f"%a{k}" for k in range(len(types))]
    is_filled, has_epilogue = (kind == "tensor" and draw.random() < 0.6 for _ in range(2))
    generic = f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}
        ins({", ".join(names[:-1])} : {", ".join(ins)}) outs({"%filled" if is_filled else names[-1]} : {out}) {{
      ^bb0({"".join(f"%x{k}: f32, " for k in range(len(ins)))}%sum: f32):
        %i = linalg.index 0 : index
        %j = arith.index_cast %i : index to i32
        %position = arith.sitofp %j : i32 to f32
        %term = arith.mulf %x0, {"%position" if draw.random() < 0.2 else f"%x{len(ins) - 1}"} : f32
        %next = arith.{draw.choice(["addf", "addf", "maximumf"])} %term, %sum : f32
        linalg.yield %next : f32
    }}"""
    rng = np.random.default_rng(seed)
    arrays = [rng.standard_normal([extents[loop] for loop in axes], np.float32) for axes in operands]
    if kind == "memref":
        return f"func.func @f({', '.join(map(': '.join, zip(names, types)))}) {{\n{generic}\nreturn\n}}", arrays
    body = f"""%half = arith.constant 0.5 : f32
        %filled = linalg.fill ins(%half : f32) outs({names[-1]} : {out}) -> {out}
        {"%g" if has_epilogue else "%r"} = {generic} -> {out}"""
    epilogue = f"\n%r = linalg.sub ins(%g, {names[-1]} : {out}, {out}) outs({names[-1]} : {out}) -> {out}"
    return tensor_function(types, out, body + epilogue * has_epilogue), arrays
