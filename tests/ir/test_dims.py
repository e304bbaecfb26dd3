"""Whatever the algebra of sizes simplifies or proves must hold for plain integers."""

import itertools
import json
import operator
import random

import pytest

from niello.ir import dims
from niello.ir.guards import Guard

SIZES = [dict(zip("ab", values)) for values in itertools.product((0, 1, 2, 3, 8, 13), repeat=2)]
OPERATIONS = [
    *((function, function) for function in (operator.add, operator.add, operator.sub, operator.mul)),
    (dims.minimum, min),
    (dims.maximum, max),
]
DIVISIONS = [
    (dims.floor_div, lambda a, b: a // b if b else 0),
    (dims.mod, lambda a, b: a % b if b else 0),
    (dims.ceil_div, lambda a, b: -(-a // b) if b else 0),
]


class Expressions:
    """Each is a Dim with its values, worked out on integers, at every one of `points`."""

    def __init__(self, seed, leaves, points):
        self.rng, self.leaves, self.points = random.Random(seed), leaves, points

    def leaf(self, choices):
        dim = self.rng.choice(choices)
        return dim, [dims.evaluate(dim, point) for point in self.points]

    def make(self, depth):
        if not depth:
            return self.leaf(self.rng.choice([self.leaves, self.leaves, [-3, 0, 1, 2, 4, 6]]))
        left, lefts = self.make(depth - 1)
        if self.rng.random() < 0.4:
            a, b = dims.size("a"), dims.size("b")
            (symbolic, plain), (right, rights) = (
                self.rng.choice(DIVISIONS),
                self.leaf([1, 2, 3, 4, 6, a + 1, 2 * b + 2]),
            )
        else:
            (symbolic, plain), (right, rights) = self.rng.choice(OPERATIONS), self.make(self.rng.randrange(depth))
        return symbolic(left, right), list(map(plain, lefts, rights))


def over_sizes(seed):
    return Expressions(seed, [dims.size("a"), dims.size("b")], SIZES)


def over_loops(seed):
    leaves = [dims.size("a"), dims.Variable("i", dims.size("a")), dims.Variable("j", 4), dims.Variable("j", 4) * 3]
    points = [{"a": a, "b": b, "i": i, "j": j} for a in (1, 2, 7) for b in (0, 2) for i in range(a) for j in range(4)]
    return Expressions(seed, leaves, points)


@pytest.mark.parametrize("kind", [over_sizes, over_loops])
def test_simplifying_keeps_the_value(kind):
    expressions = kind(0)
    for _ in range(600):
        dim, values = expressions.make(4)
        assert [dims.evaluate(dim, point) for point in expressions.points] == values, dim
        assert list(map(dims.evaluator((dim, -3)), expressions.points)) == [[value, -3] for value in values], dim


@pytest.mark.parametrize("kind", [over_sizes, over_loops])
def test_what_is_proved_is_true(kind):
    expressions, proofs = kind(1), 0
    for _ in range(800):
        (left, lefts), (right, rights) = expressions.make(3), expressions.make(2)
        for relation, holds in (("<=", operator.le), ("!=", operator.ne), ("==", operator.eq)):
            if Guard(left, relation, right).is_certain():
                proofs += 1
                assert all(map(holds, lefts, rights)), f"{left} {relation} {right}"
    assert proofs > 100


def test_substituting_and_saving_keep_the_value():
    expressions = over_sizes(2)
    for _ in range(500):
        dim, _ = expressions.make(3)
        assert dims.from_json(json.loads(json.dumps(dims.to_json(dim)))) == dim
        replaced = dims.substitute(dim, {dims.Symbol("a"): 2 * dims.size("b") + 1})
        for b in (0, 1, 5):
            assert dims.evaluate(replaced, {"b": b}) == dims.evaluate(dim, {"a": 2 * b + 1, "b": b}), dim


@pytest.mark.parametrize("shape", [(3, 4, 5), ("a", 4, "b"), (2, "a", "b"), ("a", "a", 6)])
def test_reshaping_dense_data_needs_no_division(shape):
    shape = [dims.size(extent) if isinstance(extent, str) else extent for extent in shape]
    offset = dims.Variable("i", dims.product(shape))
    assert dims.flatten(dims.unflatten(offset, shape), shape) == offset
