"""The compiled decoder, and the keys and values that it keeps on its device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from niello.engine.model import Model
from niello.ir.builder import Builder
from niello.ir.dtypes import FLOAT32, INT64, Array
from niello.ir.graph import Graph
from niello.llm import graph
from niello.llm.checkpoint import Checkpoint
from niello.llm.weights import Weights
from niello.runtime import trace
from niello.runtime.devices import Device

# The part of the cache that is read moves by so many positions at a time, so that most tokens need no new binding.
_GRAIN = 32
_LEAST_ROOM = 256


class Source:
    front_end = "llm"

    def __init__(self, checkpoint: Checkpoint, quantised: str | None) -> None:
        self._checkpoint, self._quantised = checkpoint, quantised
        self.path, self.options = checkpoint.files[0], (quantised, *map(str, checkpoint.files))

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        builder, checkpoint = Builder(hints), self._checkpoint
        weights = Weights(builder, checkpoint.tensors, self._quantised)
        built = graph.build(builder, checkpoint.architecture, weights)
        weights.fill()
        return built, checkpoint.files


@dataclass
class Cache:
    """Each buffer is [rows, heads, room, size]. What lies beyond a row's tokens is finite, and is never attended to."""

    buffers: list[Any]
    shape: tuple[int, ...]


class Decoder(Model):
    def __init__(self, checkpoint: Checkpoint, quantised: str | None, device: Device) -> None:
        self.architecture = checkpoint.architecture
        self._widest_window = max(layer.window or 0 for layer in self.architecture.layers)
        super().__init__(Source(checkpoint, quantised), device)

    def new_cache(self) -> Cache:
        """For one row."""
        shape = 1, self.architecture.key_heads, 0, self.architecture.head_size
        return Cache([self._device.upload(np.zeros(shape, graph.CACHE_TYPE)) for _ in self._plan.inputs[3:]], shape)

    def gather(self, rows: Sequence[tuple[Cache, int]], length: int, room: int = 0) -> Cache:
        """One cache with the first `length` positions of each of these rows of others."""
        shape = len(rows), self.architecture.key_heads, max(room, length), self.architecture.head_size
        count = len(self._plan.inputs[3:])
        return Cache([self._gathered(rows, number, length, shape) for number in range(count)], shape)

    def step(self, cache: Cache, tokens: Array, starts: Sequence[int]) -> Array:
        """Write `tokens` [rows, count] into the cache from each row's start on. Returns each row's last logits."""
        inputs = self._inputs(tokens, starts)
        self._reserve(cache, max(starts), inputs[2].shape[0])
        if trace.active:
            trace.note_inputs(self._files)
        call = self._variants.bind((*(x.shape for x in inputs), *[cache.shape] * len(cache.buffers)))
        plan, device = call.executable.plan, self._device
        buffers = [*map(device.upload, inputs), *cache.buffers, *[None] * (len(plan.outputs) + len(plan.carried))]
        allocate = getattr(device, "allocate_result", device.allocate)
        buffers[len(plan.inputs)] = allocate((len(tokens), self.architecture.vocabulary), FLOAT32)
        call.run(buffers, given=(len(plan.inputs),))
        logits, *cache.buffers = buffers[len(plan.inputs) : len(plan.inputs) + len(plan.outputs)]
        return device.download(logits)

    def made_up_feeds(self, count: int, start: int) -> dict[str, Array]:
        inputs = self._inputs(np.arange(count)[None] % self.architecture.vocabulary, [start])
        shape = 1, self.architecture.key_heads, max(inputs[2].shape[0], _LEAST_ROOM), self.architecture.head_size
        inputs += [np.full(shape, 1, graph.CACHE_TYPE) for _ in self._plan.inputs[3:]]
        return dict(zip((spec.name for spec in self._plan.inputs), inputs))

    def _inputs(self, tokens: Array, starts: Sequence[int]) -> list[Array]:
        count = tokens.shape[1]
        seen = -(-(max(starts) + count) // _GRAIN) * _GRAIN
        passed = max(min(starts) + 1 - self._widest_window, 0) // _GRAIN * _GRAIN if self._widest_window else 0
        positions = np.array([range(start, start + count) for start in starts], INT64)
        return [tokens, positions, np.empty((seen, passed, 0), INT64)]

    def _reserve(self, cache: Cache, used: int, needed: int) -> None:
        rows, heads, room, size = cache.shape
        if needed <= room:
            return
        shape = rows, heads, max(needed, min(2 * room, self.architecture.context), _LEAST_ROOM), size
        # Until all have grown it counts as having no room, so that the next step mends what an interrupt leaves.
        sources, cache.shape = [(cache, row) for row in range(rows)], (rows, heads, 0, size)
        for number in range(len(cache.buffers)):  # One at a time, so that there are never two whole caches.
            cache.buffers[number] = self._gathered(sources, number, used, shape)
        cache.shape = shape

    def _gathered(self, rows: Sequence[tuple[Cache, int]], number: int, length: int, shape: tuple[int, ...]) -> Any:
        whole = np.zeros(shape, graph.CACHE_TYPE)
        for own, (cache, row) in zip(whole, rows):
            kept = self._device.download(cache.buffers[number])[row, :, :length]
            own[:, : kept.shape[1]] = kept
        return self._device.upload(whole)
