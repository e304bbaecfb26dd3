"""The graph algorithms in SuiteSparse, each in several formulations.

All of them may assume a symmetric matrix with no self-loops, and know its degrees. Niello's may not.
"""

import functools

import graphblas as gb
import numpy as np
from graphblas import Matrix, Vector, binary, monoid, select, semiring, unary

ROUNDS = 20
FAR = 2.0**100  # Beyond every distance.


def suitesparse_formulations(edges, source, threads):
    gb.ss.config["nthreads"] = threads
    A = gb.io.from_scipy_sparse(edges)
    S, degree = A.apply(unary.one[bool]).new(), np.diff(edges.indptr)
    call = functools.partial
    return {
        "bfs": {f"pull from 1/{k}": call(push_pull_bfs, S, source, k) for k in (1, 20, 200)},
        "pagerank": {"pull": call(pull_pagerank, S, degree)},
        "sssp": {
            "Bellman-Ford": call(stepping_sssp, A, source, FAR),
            **{f"steps of {delta}": call(stepping_sssp, A, source, delta) for delta in (16, 512, 4096)},
        },
        "triangles": {
            f"Sandia {method}{', sorted' * sort}": call(sandia, S, method, degree if sort else None)
            for method in ("LL", "UU", "LU", "UL")
            for sort in (False, True)
        },
        "components": {"hooking": call(hooking, S), "FastSV": call(fast_sv, S)},
    }


def push_pull_bfs(S, source, pull_from):
    n = S.nrows
    level, frontier = Vector(np.int32, n), Vector(bool, n)
    frontier[source] = True
    depth, step = 0, semiring.any_pair[bool]
    while count := frontier.nvals:
        level(frontier.S) << depth
        product = S.mxv(frontier, step) if count * pull_from > n else frontier.vxm(S, step)
        frontier(~level.S, replace=True) << product
        depth += 1
    return level


def pull_pagerank(S, degree, damping=0.85):
    n, sinks = S.nrows, Vector.from_coo(np.flatnonzero(degree == 0), True, size=S.nrows)
    share = Vector.from_dense((damping / np.maximum(degree, 1)).astype(np.float32))
    rank, previous, sent = Vector.from_scalar(1 / n, n, np.float32), Vector(np.float32, n), Vector(np.float32, n)
    for _ in range(ROUNDS):
        rank, previous = previous, rank
        sunk = sinks.inner(previous, semiring.plus_second[np.float32]).new().value if sinks.nvals else 0
        sent << previous.ewise_mult(share, binary.times)
        rank[:] << (1 - damping + damping * sunk) / n
        rank(binary.plus) << S.mxv(sent, semiring.plus_second[np.float32])
        previous(binary.minus) << rank
        previous << previous.apply(unary.abs)
        if previous.reduce(monoid.plus).new().value < 0:
            break
    return rank


def stepping_sssp(A, source, delta):
    """Relaxes the vertices that have improved and lie under a limit, which rises by `delta` when there are none."""
    distance = Vector.from_scalar(FAR, A.nrows, A.dtype)
    distance[source] = 0
    frontier, limit = Vector.from_coo([source], 0, A.dtype, size=A.nrows), delta
    better = Vector(bool, A.nrows)
    # Left untyped, these select wrongly from float32 values by a Python number.
    below, at_least = select.valuelt[A.dtype], select.valuege[A.dtype]
    while True:
        while frontier.nvals:
            frontier << frontier.vxm(A, semiring.min_plus)
            better << frontier.ewise_mult(distance, binary.lt)
            frontier(better.V, replace=True) << frontier
            distance(binary.min) << frontier
            if limit < FAR:
                frontier << frontier.select(below, limit)
        far = distance.select(at_least, limit).new().select(below, FAR).new()
        if not far.nvals:
            return distance.select(below, FAR).new()
        limit = far.reduce(monoid.min).new().value + delta
        frontier << far.select(below, limit)


def sandia(S, method, degree):
    if degree is not None:
        order = np.argsort(-degree if method in ("UU", "UL") else degree)
        S = S[order, order].new()
    parts = {name: S.select(*{"L": (select.tril, -1), "U": (select.triu, 1)}[name]).new() for name in set(method)}
    left, right = (parts[name] for name in method)
    closed = left.mxm(right if left is right else right.T, semiring.plus_pair[int]).new(mask=left.S)
    return closed.reduce_scalar(monoid.plus).new().value or 0


def hooking(S):
    """A short search from the first vertex with an edge settles most of a small world. Then trees of labels hook on."""
    itself = Vector.from_dense(np.arange(S.nrows, dtype=np.int32))
    label, settled, frontier = itself.dup(), Vector(bool, S.nrows), Vector(bool, S.nrows)
    seed = itself.dup(mask=S.mxv(itself, semiring.any_pair[bool]).new().S).reduce(monoid.min).new().value
    frontier[seed] = True
    for _ in range(8):
        settled(frontier.S) << True
        frontier(~settled.S, replace=True) << frontier.vxm(S, semiring.any_pair[bool])
    label(settled.S) << seed
    while True:
        lowest = S.mxv(label, semiring.min_second[label.dtype]).new(mask=~settled.S)
        lowest(lowest.ewise_mult(label, binary.lt).new().V, replace=True) << lowest
        if not lowest.nvals:
            return label
        passed = lowest.dup(mask=label.ewise_mult(itself, binary.ne).new().V)
        roots = label.dup(mask=passed.S)
        label(binary.min) << lowest
        label(binary.min) << Vector.from_coo(roots.to_coo()[1], passed.to_coo()[1], size=S.nrows, dup_op=binary.min)
        while not (grandparent := label[label.to_dense()].new()).isequal(label):
            label = grandparent


def fast_sv(S):
    """Zhang, Azad and Hu's method."""
    n = S.nrows
    parents, offsets = np.arange(n, dtype=np.uint64), np.arange(n + 1, dtype=np.uint64)
    parent = Vector.from_dense(parents, dtype=np.int32)
    grandparent, lowest = parent.dup(), parent.dup()
    while True:
        lowest(binary.min) << S.mxv(grandparent, semiring.min_second[np.int32])
        children = Matrix.ss.import_csc(
            nrows=n, ncols=n, indptr=offsets, row_indices=parents, values=[True], is_iso=True
        )
        parent(binary.min) << children.mxv(lowest, semiring.min_second[np.int32])
        parent(binary.min) << lowest
        parent(binary.min) << grandparent
        parents = parent.to_dense(dtype=np.uint64)
        previous, grandparent = grandparent, parent[parents].new()
        if grandparent.isequal(previous):
            return grandparent
