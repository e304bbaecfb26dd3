"""Dropout's masks as a pure function of one seed, which each call draws from PyTorch's generator.

So a mask fuses with its readers, and the backward pass makes it again from the seed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from niello.ir import reference
from niello.ir.builder import Builder
from niello.ir.composites import random
from niello.ir.dtypes import INT64
from niello.torch import tensors

_aten = torch.ops.aten
_SEEDS = 2**63 - 1


def _mask_in_pytorch(seed: torch.Tensor, stream: int, shape: Sequence[int], chance: float) -> torch.Tensor:
    """For a part that is left to PyTorch, which must see the masks that the compiled parts see."""
    key = random.stream(Builder().constant(int(seed), INT64), stream)
    (mask,) = reference.evaluate([random.bernoulli(key, (math.prod(shape),), chance).node], {}, {})
    return tensors.owner_or_copy(mask.copy()).view(list(shape))


_library = torch.library.Library("niello", "FRAGMENT")
_library.define("mask(Tensor seed, int stream, SymInt[] shape, float chance) -> Tensor")
_library.impl("mask", _mask_in_pytorch, "CompositeExplicitAutograd")
torch.library.register_fake(
    "niello::mask", lambda seed, _, shape, chance: seed.new_empty(shape, dtype=torch.bool), lib=_library
)
MASK = torch.ops.niello.mask.default


def _mask(like: torch.Tensor, chance: float) -> torch.Tensor:
    mask: torch.Tensor = MASK(torch.randint(_SEEDS, (), device="cpu"), 0, like.shape, chance)
    return mask


def _dropout(x: torch.Tensor, chance: float, is_training: bool | None) -> Any:
    if is_training is False or x.device.type != "cpu" or not x.is_floating_point():
        return NotImplemented
    kept = _mask(x, 1 - chance)
    return x * (kept.to(x.dtype) * (0 if chance == 1 else 1 / (1 - chance))), kept


def _bernoulli(like: torch.Tensor, p: float = 0.5, *, generator: torch.Generator | None = None) -> Any:
    """The dropouts of whole channels, and that inside attention, are traced as this."""
    if generator is not None or like.device.type != "cpu" or not 0 <= p <= 1:
        return NotImplemented
    return _mask(like, p).to(like.dtype)


DECOMPOSITIONS = {_aten.native_dropout.default: _dropout, _aten.bernoulli.p: _bernoulli}


def is_seed(node: fx.Node) -> bool:
    return "seeds_masks" in node.meta


def share_seed(graph: fx.Graph) -> None:
    """One seed is drawn before all else, so that drawing it splits no part. Each mask gets a stream of its own."""
    if not (masks := graph.find_nodes(op="call_function", target=MASK)):
        return
    seed = masks[0].args[0]
    seed.meta["seeds_masks"] = True
    if (first := next(node for node in graph.nodes if node.op != "placeholder")) is not seed:
        first.prepend(seed)
    for stream, mask in enumerate(masks):
        own, mask.args = mask.args[0], (seed, stream, *mask.args[2:])
        if not own.users:
            graph.erase_node(own)
