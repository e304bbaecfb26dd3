"""What distinguishes one decoder from another, apart from its weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from niello.errors import FormatError, UnsupportedError
from niello.ir.dtypes import FLOAT32

MOST_LAYERS = 1024
_LARGEST_HEAD = 4096
_LARGEST_SETTING = float(np.finfo(FLOAT32).max)


class Rotation(NamedTuple):
    """A rotary embedding: the angle by which each pair of a head turns for each position, and a factor after that."""

    frequencies: tuple[float, ...]
    gain: float = 1.0


class Layer(NamedTuple):
    rotation: Rotation
    window: int | None = None  # How many positions a query sees, its own included.


@dataclass(frozen=True)
class Architecture:
    """Biases and further norms are used wherever the checkpoint has their weights."""

    vocabulary: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    head_size: int
    context: int
    layers: tuple[Layer, ...]
    epsilon: float
    score_scale: float
    activation: Literal["silu", "gelu_tanh"] = "silu"
    embedding_scale: float = 1.0
    norm_offset: float = 0.0  # It is added to the weights of every norm.
    logit_cap: float = 0.0  # If it is not 0, logits approach it as a tanh does.

    def __post_init__(self) -> None:
        for name in ("vocabulary", "width", "hidden", "heads", "key_heads", "head_size", "context"):
            positive(getattr(self, name), name.replace("_", " "))
        for name in ("epsilon", "score_scale", "logit_cap"):
            if not 0 <= getattr(self, name) < _LARGEST_SETTING:
                raise FormatError(f"its {name.replace('_', ' ')} cannot be {getattr(self, name)}")
        for layer in self.layers:
            positive(1 if layer.window is None else layer.window, "sliding window")
        if self.heads % self.key_heads:
            raise FormatError(f"{self.heads} heads cannot share {self.key_heads} heads of keys evenly")


def positive(value: Any, name: str, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        raise FormatError(f"its {name} must be a whole number from 1 to {most}, not {value!r:.40}")
    return value


def require_causal(is_causal: Any) -> None:
    if not is_causal:
        raise UnsupportedError("it attends both ways, so it is an encoder and cannot generate")


def rotation(head_size: int, parameters: Mapping[str, Any], context: int) -> Rotation:
    """From `transformers`' `rope_parameters`."""
    if positive(head_size, "head size", _LARGEST_HEAD) % 2 or parameters.get("partial_rotary_factor", 1) != 1:
        raise UnsupportedError("a rotary embedding that turns only a part of each head is not supported")
    kind, base = parameters.get("rope_type") or parameters.get("type") or "default", float(parameters["rope_theta"])
    if not 1 < base < math.inf:
        raise FormatError(f"the base of its rotary embedding must be above 1, not {base}")
    plain, gain = base ** (-np.arange(0, head_size, 2) / head_size), 1.0
    trained = parameters.get("original_max_position_embeddings") or context
    factor, turns = float(parameters.get("factor") or context / trained), plain * trained / math.tau
    slowed: Any  # For each frequency, how far it is on the way from its own value to that over `factor`.
    match kind:
        case "default" | "dynamic":  # The latter differs only beyond the context.
            slowed = 0
        case "linear":
            slowed = 1
        case "llama3":
            slowed = np.interp(turns, [parameters["low_freq_factor"], parameters["high_freq_factor"]], [1, 0])
        case "yarn":
            slowed, gain = _yarn_ramp(head_size, base, trained, parameters), _yarn_gain(factor, parameters)
        case _:
            raise UnsupportedError(f"rotary embeddings of the type {kind!r} are not supported")
    return Rotation(tuple((plain * (1 - slowed + slowed / factor)).astype(FLOAT32).tolist()), gain)


def _yarn_ramp(head_size: int, base: float, trained: int, parameters: Mapping[str, Any]) -> Any:
    """See Peng et al., arXiv 2309.00071."""
    turns = parameters.get("beta_fast") or 32, parameters.get("beta_slow") or 1
    low, high = (head_size / 2 * math.log(trained / (count * math.tau), base) for count in turns)
    if parameters.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, head_size - 1)
    return np.clip((np.arange(head_size // 2) - low) / ((high - low) or 1e-3), 0, 1)


def _yarn_gain(factor: float, parameters: Mapping[str, Any]) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    if (given := parameters.get("attention_factor")) is not None:
        return float(given)
    weights = parameters.get("mscale"), parameters.get("mscale_all_dim")
    return gain(weights[0]) / gain(weights[1]) if weights[0] and weights[1] else gain(1)
