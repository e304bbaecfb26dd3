"""Runs the same source through Niello and through python-graphblas."""

import warnings

import graphblas as peer
import numpy as np

from niello import graphblas as ours

_NAMES = "Matrix Vector Scalar unary binary monoid semiring select indexunary op agg dtypes io replace"


def namespace(library):
    return {name: getattr(library, name) for name in _NAMES.split()} | {"np": np, "seen": []}


def contents(x):
    """Plain data, in which NaN equals NaN."""
    if isinstance(x, list | tuple):
        return [contents(item) for item in x]
    if isinstance(x, np.ndarray):
        return x.dtype.name, contents(x.tolist())
    if not hasattr(x, "nvals"):
        return "nan" if x != x else x
    x = x.new() if hasattr(x, "new") else x
    return str(x.dtype), x.shape, contents(x.to_coo() if x.shape else x.value)


def observe(library, source):
    """What the source leaves in `seen`."""
    names = namespace(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        exec(source, names)
    return contents(names["seen"])


def assert_same(source):
    expected = observe(peer, source)
    assert expected, "the source observes nothing"
    assert observe(ours, source) == expected, source
