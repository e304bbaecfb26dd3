"""The compiled decoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from niello.engine.model import Model
from niello.ir.builder import Builder
from niello.ir.dtypes import FLOAT32, INT64, Array
from niello.ir.graph import Graph
from niello.llm import graph
from niello.llm.cache import LEAST_ROOM, Cache
from niello.llm.checkpoint import Checkpoint
from niello.llm.weights import Weights
from niello.runtime import trace
from niello.runtime.devices import Device

# The part of the cache that is read moves by so many positions at a time, so that most tokens need no new binding.
_GRAIN = 32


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


class Decoder(Model):
    def __init__(self, checkpoint: Checkpoint, quantised: str | None, device: Device) -> None:
        self.architecture = checkpoint.architecture
        self._widest_window = max(layer.window or 0 for layer in self.architecture.layers)
        super().__init__(Source(checkpoint, quantised), device)

    def new_cache(self) -> Cache:
        """For one row."""
        return Cache(self._device, self.architecture)

    def step(self, cache: Cache, tokens: Array, starts: Sequence[int]) -> Array:
        """Write `tokens` [rows, count] into the cache from each row's start on. Returns each row's last logits."""
        inputs = self._inputs(tokens, starts)
        cache.reserve(starts, inputs[2].shape[0])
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
        shape = 1, self.architecture.key_heads, max(inputs[2].shape[0], LEAST_ROOM), self.architecture.head_size
        inputs += [np.full(shape, 1, graph.CACHE_TYPE) for _ in self._plan.inputs[3:]]
        return dict(zip((spec.name for spec in self._plan.inputs), inputs))

    def _inputs(self, tokens: Array, starts: Sequence[int]) -> list[Array]:
        count = tokens.shape[1]
        seen = -(-(max(starts) + count) // _GRAIN) * _GRAIN
        passed = max(min(starts) + 1 - self._widest_window, 0) // _GRAIN * _GRAIN if self._widest_window else 0
        positions = np.array([range(start, start + count) for start in starts], INT64)
        return [tokens, positions, np.empty((seen, passed, 0), INT64)]
