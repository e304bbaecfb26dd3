"""Reads the Web Platform Tests' WebNN cases, and runs many of them as one graph so that equal kernels compile once."""

import json
import re

import numpy as np
import pytest

from niello.webnn import MLGraphBuilder, ml

on_each_device = pytest.mark.parametrize("device", ["cpu", "reference"])


def read_cases(folder):
    """All cases, by file and name."""
    files = sorted(folder.glob("*.json"))
    return {(path.stem, case["name"]): case for path in files for case in json.loads(path.read_text())["cases"]}


def snake_case(name):
    return re.sub(r"(?<=[a-z0-9])([A-Z])", r"_\1", name).lower()


def to_array(tensor):
    dtype, shape, data = np.dtype(tensor["descriptor"]["dataType"]), tensor["descriptor"]["shape"], tensor["data"]
    convert = float if dtype.kind == "f" else int
    with np.errstate(over="ignore"):
        if isinstance(data, list):
            return np.array([convert(x) for x in data], dtype).reshape(shape)
        return np.full(shape, convert(data), dtype)


def add_case(builder, case, prefix="", feed_constants=False):
    """Apply a case's operators. Returns its feeds and its outputs, with `prefix` before each name."""
    operands, feeds = {}, {}

    def source(name, tensor):
        descriptor = {"data_type": tensor["descriptor"]["dataType"], "shape": tensor["descriptor"]["shape"]}
        if tensor.get("constant") and not feed_constants:
            return builder.constant(to_array(tensor), **descriptor)
        operand = builder.input(prefix + name, **descriptor)
        feeds[prefix + name] = to_array(tensor)
        return operand

    def resolve(value):
        if not isinstance(value, str):
            return [resolve(each) for each in value] if isinstance(value, list) else value
        if value in case["graph"]["inputs"] and value not in operands:
            operands[value] = source(value, case["graph"]["inputs"][value])
        return float(value) if value in ("NaN", "Infinity", "-Infinity") else operands.get(value, value)

    for operator in case["graph"]["operators"]:
        given = [pair for argument in operator["arguments"] for pair in argument.items()]
        options = {snake_case(key): resolve(value) for key, value in dict(given).get("options", {}).items()}
        positional = [resolve(value) for key, value in given if key != "options"]
        result, names = getattr(builder, snake_case(operator["name"]))(*positional, **options), operator["outputs"]
        operands.update(zip(names, result) if isinstance(names, list) else [(names, result)])
    return feeds, {prefix + name: operands[name] for name in case["graph"]["expectedOutputs"]}


def dispatch(context, graph, feeds, outputs):
    """Run a graph through tensors. `outputs` has anything with the type and shape of each."""
    inputs = {name: context.create_tensor(x.dtype.name, x.shape, writable=True) for name, x in feeds.items()}
    results = {name: context.create_tensor(x.data_type, x.shape, readable=True) for name, x in outputs.items()}
    for name, array in feeds.items():
        context.write_tensor(inputs[name], array)
    context.dispatch(graph, inputs, results)
    return {name: context.read_tensor(tensor) for name, tensor in results.items()}


def run_together(cases, device, feed_constants=False):
    """Each case's results by name."""
    with ml.create_context(device_type=device) as context:
        builder, feeds, outputs = MLGraphBuilder(context), {}, {}
        for number, case in enumerate(cases):
            own_feeds, own_outputs = add_case(builder, case, f"{number}/", feed_constants)
            feeds |= own_feeds
            outputs |= own_outputs
        results = dispatch(context, builder.build(outputs), feeds, outputs)
    return [{name: results[f"{k}/{name}"] for name in case["graph"]["expectedOutputs"]} for k, case in enumerate(cases)]


def distance(actual, expected, metric):
    """How far each element is off, as the cases' README defines it."""
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    actual, expected = actual[differs], expected[differs]
    if actual.dtype.kind != "f":
        return abs(actual.astype(object) - expected.astype(object))
    if metric == "ATOL":
        gap = abs(actual.astype(np.float64) - expected)
    else:
        ordinals = [np.where(x < 0, -1, 1) * abs(x).view(f"i{x.itemsize}").astype(np.int64) for x in (actual, expected)]
        gap = abs(ordinals[0] - ordinals[1])
    return np.where(np.isnan(actual) | np.isnan(expected), np.inf, gap)


def assert_conforms(case, results):
    tolerance = case["tolerance"]
    for name, tensor in case["graph"]["expectedOutputs"].items():
        actual, expected = results[name], to_array(tensor)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        worst = distance(actual, expected, tolerance["metric"]).max(initial=0)
        assert worst <= tolerance["value"], f"{name} is {worst} {tolerance['metric']} off:\n{actual}\n{expected}"
