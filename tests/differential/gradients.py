"""Random networks through `torch.compile`, whose results and gradients are set against eager PyTorch's in float64.

A program is a few layers on a graph, on a batch of images or on a batch of sequences. Each keeps its values near 1.
"""

import itertools
import random
import re
import warnings

import torch
from torch.nn import functional as F

from differential.pytorch import size_at

TOLERANCE = 1e-4  # Of a tensor's norm.
WIDTHS = 1, 3, 4, 7, 16, 20, 33, 64, 70
ACTIVATIONS = "torch.tanh", "torch.sigmoid", "F.gelu", "F.silu", "F.elu", "F.relu", "F.leaky_relu"

_DECLARATION = re.compile(r"(\w+) = (feed|indices)\(.*")
_RESULT = re.compile(r"out\((\w+)\)")
_numbers, _compilations = itertools.count(), itertools.count(1)


def combine(messages, index, like, how):
    spread = index.view(-1, *[1] * (messages.ndim - 1)).expand_as(messages)
    blank = messages.new_zeros(like.shape[0], *messages.shape[1:])
    return blank.scatter_reduce(0, spread, messages, how, include_self=how == "sum")


def softmax_by(scores, index, like):
    weights = (scores - combine(scores.detach(), index, like, "amax")[index]).exp()
    return weights / combine(weights, index, like, "sum").index_select(0, index)


def _inputs(declarations, run, dtype):
    def made(number, extents, make):
        x = make([size_at(extent, run) for extent in extents], torch.Generator().manual_seed(4 * number + run))
        for axis, extent in enumerate(extents):
            if not isinstance(extent, int):
                torch._dynamo.maybe_mark_dynamic(x, axis)
        return x

    def feed(number, extents, scale=1):
        def make(shape, generator):
            return (torch.randn(shape, generator=generator) * scale).to(dtype).requires_grad_()

        return made(number, extents, make)

    def indices(number, count, below):
        return made(number, [count], lambda shape, rng: torch.randint(size_at(below, run), shape, generator=rng))

    return [eval(match[0].partition("=")[2], {"feed": feed, "indices": indices}) for match in declarations]


def _program(lines, dtype, wrap):
    declared = [match for match in map(_DECLARATION.fullmatch, lines) if match]
    shown = [match[1] for match in map(_RESULT.fullmatch, lines) if match]
    body = [line for line in lines if not _DECLARATION.fullmatch(line) and not _RESULT.fullmatch(line)]
    head, tail = f"def forward({', '.join(match[1] for match in declared)}):", f"return [{', '.join(shown)}]"
    names = {"torch": torch, "F": F, "combine": combine, "softmax_by": softmax_by, "__name__": __name__}
    exec(compile("\n    ".join([head, *body, tail]), f"<program {next(_numbers)}>", "exec"), names)
    forward = wrap(names["forward"])

    def call(run):
        inputs, generator = _inputs(declared, run, dtype), torch.Generator().manual_seed(run)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message="Niello leaves")
            results = forward(*inputs)
            tangents = [torch.randn(x.shape, generator=generator).to(dtype) for x in results]
            wanted = [x for x in inputs if x.requires_grad]
            gradients = torch.autograd.grad(results, wanted, tangents, materialize_grads=True)
        return [x.detach() for x in results], gradients

    return call


def oracle(lines):
    torch.set_num_threads(1)
    return _program(lines, torch.float64, lambda forward: forward)


def compiled(lines, device):
    if next(_compilations) % 32 == 0:
        torch.compiler.reset()  # Dynamo never lets go of a graph.
    settings = {"backend": "niello", "fullgraph": True, "options": {"device": device, "threads": 2}}
    return _program(lines, torch.float32, lambda forward: torch.compile(forward, **settings))


def assert_same(actual, expected):
    for kind, found, wanted in zip(("result", "gradient"), actual, expected):
        floor = 0.1 * max(x.norm() for x in wanted)  # For one that is 0 but for rounding.
        for number, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            assert ours.shape == theirs.shape
            error, norm = (ours - theirs).norm(), theirs.norm()
            assert error <= TOLERANCE * max(norm, floor), f"{kind} {number} is off by {error:.2g} of {norm:.2g}"


class Writer:
    """Each layer takes the name of a tensor and its width, and gives those of the next."""

    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []

    def pick(self, *choices):
        return self.random.choice(choices)

    def line(self, source):
        self.lines.append(f"{(name := f't{len(self.lines)}')} = {source}")
        return name

    def feed(self, *extents, depth=1):
        return self.line(f"feed({len(self.lines)}, {list(extents)}, {depth**-0.5:.2g})")

    def activated(self, x):
        return self.line(f"{self.pick(*ACTIVATIONS)}({x})")

    def dense(self, x, width):
        new = self.pick(*WIDTHS)
        if self.pick(0, 1):
            return self.line(f"F.linear({x}, {self.feed(new, width, depth=width)}, {self.feed(new)})"), new
        return self.line(f"{x} @ {self.feed(width, new, depth=width)}"), new

    def normalised(self, x, width):
        scale, bias = self.feed(width), self.feed(width)
        return self.line(f"F.layer_norm({x}, [{width}], {scale}, {bias}, 0.1) + {x}"), width

    def batch_normalised(self, x, width):
        return self.line(f"F.batch_norm({x}, None, None, {self.feed(width)}, {self.feed(width)}, True, eps=0.1)"), width

    def on_a_graph(self):
        nodes, self.edges = self.pick((30, 200), (50, 20), (2100, 2500), ((9, 40, 300, 5), (33, 7, 1500, 64)))
        self.source, self.target = (self.line(f"indices({len(self.lines)}, {self.edges}, {nodes})") for _ in range(2))
        width = self.pick(*WIDTHS)
        layers = self.dense, self.batch_normalised, *[self.passed, self.attended, self.edge_layer] * 2
        return self.feed(nodes, width), width, layers

    def ends(self, x):
        forms = "{}[{}]", "{}.index_select(0, {})"
        return [self.line(self.pick(*forms).format(x, index)) for index in (self.source, self.target)]

    def combined(self, messages, x):
        how = self.pick("sum", "sum", "mean", "amax")
        return self.line(f"combine({messages}, {self.target}, {x}, '{how}'){' / 8' * (how == 'sum')}")

    def passed(self, x, width):
        theirs, own = self.ends(x)
        weights, features = self.feed(self.edges, 1), self.feed(self.edges, width)
        forms = theirs, f"{theirs} * {weights}", f"({theirs} + {features}).tanh()", f"{theirs} * {own}.sigmoid()"
        return self.combined(self.line(self.pick(*forms)), x), width

    def attended(self, x, width):
        heads = self.pick(*(count for count in (1, 2, 3, 4) if width % count == 0))
        split, vector = self.line(f"{x}.view(-1, {heads}, {width // heads})"), self.feed(heads, 1, depth=width)
        theirs, own = self.ends(split)
        forms = f"({theirs} * {own}).mean(2)", f"(F.silu({theirs} + {own}) * {vector}).sum(2)"
        scores = self.pick(*forms, f"F.silu(({split} * {vector}).sum(2)[{self.source}] + {own}[..., 0])")
        weights = self.line(f"softmax_by({self.line(scores)}, {self.target}, {x})")
        return self.line(f"combine({theirs} * {weights}[..., None], {self.target}, {x}, 'sum').flatten(1)"), width

    def edge_layer(self, x, width):
        theirs, own = self.ends(x)
        parts = self.pick(
            [own, f"{theirs} - {own}"], [theirs, own, self.feed(self.edges, width)], [f"{theirs} - {own}"]
        )
        messages, new = self.dense(self.line(f"torch.cat([{', '.join(parts)}], 1)"), width * len(parts))
        if self.pick(0, 1):
            messages, new = self.dense(self.line(f"{messages}.tanh()"), new)
        return self.combined(messages, x), new

    def on_images(self):
        width, self.side = self.pick(*WIDTHS), self.pick(9, 14, 21)
        layers = self.convolved, self.convolved, self.convolved, self.pooled, self.batch_normalised
        return self.feed(self.pick(2, 5, (2, 3, 7, 4)), width, self.side, self.side + 1), width, layers

    def convolved(self, x, width):
        taps, stride, dilation = self.pick(1, 2, 3, 3, 4), self.pick(1, 1, 2, 3), self.pick(1, 1, 1, 2)
        groups, padding = self.pick(1, 1, 1, width, 2 - width % 2), self.pick(taps // 2, 1) * dilation
        new = groups * self.pick(*(WIDTHS if groups < 3 else (1, 1, 2)))
        depth, span = width // groups * taps**2, (taps - 1) * dilation + 1
        if self.side < 10 and self.pick(0, 1):
            filter_, padding = self.feed(width, new // groups, taps, taps, depth=depth), min(padding, span // 2)
            self.side = (self.side - 1) * stride + span - 2 * padding
            return self.line(
                f"F.conv_transpose2d({x}, {filter_}, None, {stride}, {padding}, 0, {groups}, {dilation})"
            ), new
        padding = max(padding, span) if self.side + 2 * padding < span + 2 * stride else padding
        self.side = (self.side + 2 * padding - span) // stride + 1
        filter_, bias = self.feed(new, width // groups, taps, taps, depth=depth), self.feed(new)
        return self.line(f"F.conv2d({x}, {filter_}, {bias}, {stride}, {padding}, {dilation}, {groups})"), new

    def pooled(self, x, width):
        taps, stride = self.pick(2, 3), self.pick(1, 2)
        self.side = (self.side + 2 - taps) // stride + 1
        return self.line(f"F.{self.pick('max', 'avg')}_pool2d({x}, {taps}, {stride}, 1)"), width

    def on_sequences(self):
        width, length = self.pick(*WIDTHS), self.pick(5, 37, 530, (3, 40, 17, 130))
        return self.feed(self.pick(1, 2, 4), length, width), width, (self.dense, self.normalised, self.self_attended)

    def self_attended(self, x, width):
        heads = self.pick(*(count for count in (1, 2, 4) if width % count == 0))
        operands = [f"{each}.unflatten(2, [{heads}, -1]).transpose(1, 2)" for each in (x, f"{x}.tanh()", f"{x}.sin()")]
        queries, keys, values = map(self.line, operands)
        fused = f"F.scaled_dot_product_attention({queries}, {keys}, {values}, is_causal={self.pick(False, True)})"
        mixed = self.line(self.pick(fused, f"({queries} @ {keys}.mT / {width}).softmax(3) @ {values}"))
        return self.line(f"{mixed}.transpose(1, 2).flatten(2) + {x}"), width


def write(seed):
    writer = Writer(seed)
    x, width, layers = (writer.on_a_graph, writer.on_images, writer.on_a_graph, writer.on_sequences)[seed % 4]()
    for _ in range(writer.pick(2, 3)):
        x, width = writer.pick(*layers)(x, width)
        x = writer.activated(x)
    return [*writer.lines, f"out({x})"]
