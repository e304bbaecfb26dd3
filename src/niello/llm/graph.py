"""The decoder, in composites. One graph serves prompts and single tokens, for any batch and any room in the cache."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from niello.ir import dims, scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import activations, attention, elementwise, indexing, products, reductions, shapes
from niello.ir.composites.elementwise import cast, unary, where
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT16, FLOAT32, INT32, INT64
from niello.ir.graph import Graph
from niello.llm.architecture import Architecture, Layer, Rotation
from niello.llm.weights import Weights

CACHE_TYPE = FLOAT16
_ACTIVATIONS = {"silu": activations.swish, "gelu_tanh": elementwise.gelu_tanh}
_LARGEST_CACHED = float(np.finfo(CACHE_TYPE).max)


def build(builder: Builder, model: Architecture, weights: Weights) -> Graph:
    """It takes `tokens` and their `positions`, [batch, count], and gives the `logits` after each row's last token.

    `extent` has no elements, but its shape says which part of the cache anything can see: the first `seen` positions,
    less the first `passed` in a layer with a window. Then come each layer's keys and values, which it updates.
    """
    return _Decoder(builder, model, weights).build()


class _Decoder:
    def __init__(self, builder: Builder, model: Architecture, weights: Weights) -> None:
        self._builder, self._model, self._weights = builder, model, weights
        self._tokens, self._positions = (
            builder.input(name, INT64, ["batch", "count"]) for name in ("tokens", "positions")
        )
        self._seen, self._passed, _ = builder.input("extent", INT64, ["seen", "passed", 0]).shape
        self._batch, self._count = self._tokens.shape
        self._caches: dict[str, Value] = {}
        self._angles = functools.cache(self._angles_of)

    def build(self) -> Graph:
        model, weights, rows = self._model, self._weights, self._batch * self._count
        with self._builder.labelled("token_embd"):
            table = weights.matrix("token_embd.weight")
            x = (
                indexing.take(shapes.transpose(table, [1, 0]), shapes.reshape(self._tokens, [rows]), 0)
                * model.embedding_scale
            )
        for number, layer in enumerate(model.layers):
            name = f"blk.{number}"
            x = x + self._normalize(
                self._attend(self._normalize(x, f"{name}.attn_norm"), name, layer), f"{name}.post_attention_norm"
            )
            x = x + self._normalize(
                self._feed_forward(self._normalize(x, f"{name}.ffn_norm"), name), f"{name}.post_ffw_norm"
            )
        last = shapes.narrow(shapes.reshape(x, [self._batch, self._count, model.width]), 1, self._count - 1, 1)
        last = self._normalize(shapes.reshape(last, [self._batch, model.width]), "output_norm")
        with self._builder.labelled("output"):
            logits = products.matmul(last, weights.matrix("output.weight") if "output.weight" in weights else table)
            logits = activations.tanh(logits / model.logit_cap) * model.logit_cap if model.logit_cap else logits
        graph = self._builder.finish({"logits": logits, **{f"new {name}": x for name, x in self._caches.items()}})
        return replace(graph, updates={name: f"new {name}" for name in self._caches})

    def _normalize(self, x: Value, name: str) -> Value:
        if f"{name}.weight" not in self._weights:
            return x
        with self._builder.labelled(name):
            gains = self._weights.vector(f"{name}.weight") + self._model.norm_offset
            return reductions.rms_normalize(x, [x.rank - 1], self._model.epsilon) * gains

    def _project(self, x: Value, name: str) -> Value:
        with self._builder.labelled(name):
            product = products.matmul(x, self._weights.matrix(f"{name}.weight"))
            return product + self._weights.vector(f"{name}.bias") if f"{name}.bias" in self._weights else product

    def _feed_forward(self, x: Value, name: str) -> Value:
        gate, up = (self._project(x, f"{name}.ffn_{part}") for part in ("gate", "up"))
        return self._project(_ACTIVATIONS[self._model.activation](gate) * up, f"{name}.ffn_down")

    def _attend(self, x: Value, name: str, layer: Layer) -> Value:
        model, first = self._model, 0 if layer.window is None else self._passed

        def heads(part: str, count: int) -> Value:
            """As [batch, heads, count, size]."""
            split = shapes.reshape(
                self._project(x, f"{name}.attn_{part}"), [self._batch, self._count, count, model.head_size]
            )
            if part != "v":
                split = attention.rotate(
                    self._normalize(split, f"{name}.attn_{part}_norm"), *self._angles(layer.rotation)
                )
            return shapes.transpose(split, [0, 2, 1, 3])

        with self._builder.labelled(f"{name}.rotary"):
            queries, keys, values = heads("q", model.heads), heads("k", model.key_heads), heads("v", model.key_heads)
        keys, values = self._remember(keys, f"{name}.keys", first), self._remember(values, f"{name}.values", first)
        with self._builder.labelled(f"{name}.attention"):
            scores = attention.scores(queries, keys, model.score_scale)
            mixed = attention.mix(where(self._is_visible(first, layer.window), scores, -math.inf), values)
            joined = shapes.reshape(shapes.transpose(mixed, [0, 2, 1, 3]), [x.shape[0], model.heads * model.head_size])
        return self._project(joined, f"{name}.attn_output")

    def _remember(self, new: Value, name: str, first: Dim) -> Value:
        """All that is cached from `first` on, for each head of queries."""
        cache = self._builder.input(name, CACHE_TYPE, shapes.replaced(new.shape, 2, dims.size("room")))
        with self._builder.labelled(name):
            stored = cast(elementwise.clamp(new, -_LARGEST_CACHED, _LARGEST_CACHED), CACHE_TYPE)
            self._caches[name] = cache = indexing.place(cache, shapes.unsqueeze(self._positions, [1, 3]), stored, 2)
            in_use = cast(shapes.narrow(cache, 2, first, self._seen - first), FLOAT32)
            return shapes.repeat(in_use, 1, self._model.heads // self._model.key_heads)

    def _angles_of(self, rotation: Rotation) -> tuple[Value, Value]:
        angles = shapes.unsqueeze(cast(self._positions, FLOAT32), [2, 3]) * self._builder.constant(
            rotation.frequencies, FLOAT32
        )
        return unary(scalar.COS, angles) * rotation.gain, unary(scalar.SIN, angles) * rotation.gain

    def _is_visible(self, first: Dim, window: int | None) -> Value:
        keys = cast(self._builder.iota([1, 1, 1, self._seen - first], 3), INT32)
        latest = shapes.unsqueeze(cast(self._positions - self._builder.sizes(first), INT32), [1, 3])
        return keys <= latest if window is None else (keys <= latest) & (keys > latest - window)
