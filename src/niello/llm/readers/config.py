"""A `config.json` as `transformers` means it. It may leave out whatever has that library's default."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

from niello.errors import FormatError, UnsupportedError
from niello.llm.architecture import MOST_LAYERS, Architecture, Layer, positive, require_causal, rotation

_LLAMA = {
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 11_008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
}
_QWEN = _LLAMA | {
    "vocab_size": 151_936,
    "intermediate_size": 22_016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32_768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_MISTRAL = _LLAMA | {
    "intermediate_size": 14_336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131_072,
    "sliding_window": 4096,
}
_GEMMA = _LLAMA | {
    "vocab_size": 262_208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131_072,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
    "rope_theta": 1_000_000.0,
    "rope_local_base_freq": 10_000.0,
    "tie_word_embeddings": True,
}
_DEFAULTS = {
    "llama": _LLAMA,
    "mistral": _MISTRAL,
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "gemma3_text": _GEMMA,
}
_ACTIVATIONS: dict[str, Literal["silu", "gelu_tanh"]] = {
    "silu": "silu",
    "swish": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
}

GEMMA = "gemma3_text"


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """Of a Gemma 3 that also sees, the part that reads text."""
    if config.get("quantization_config"):
        raise UnsupportedError("its safetensors are quantised already; use the 16-bit checkpoint, or a GGUF file")
    if config["model_type"] == "gemma3":
        config = {"eos_token_id": config.get("eos_token_id"), **config.get("text_config", {}), "model_type": GEMMA}
    if (family := config["model_type"]) not in _DEFAULTS:
        raise UnsupportedError(f"its architecture is {family!r:.40}; Niello runs {', '.join(_DEFAULTS)}")
    return {**_DEFAULTS[family], **config}


def architecture(config: Mapping[str, Any]) -> Architecture:
    is_gemma = config["model_type"] == GEMMA
    activation = config.get("hidden_activation", "gelu_pytorch_tanh") if is_gemma else config.get("hidden_act", "silu")
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {activation!r:.40} is not supported")
    require_causal(config.get("is_causal", True) and not config.get("use_bidirectional_attention"))
    width, heads = positive(config["hidden_size"], "width"), positive(config["num_attention_heads"], "heads")
    head_size = config.get("head_dim") or width // heads
    context = positive(config["max_position_embeddings"], "context")
    layers = {
        kind: Layer(rotation(head_size, _rope(config, kind), context))
        for kind in ("full_attention", "sliding_attention")
    }
    layers["sliding_attention"] = layers["sliding_attention"]._replace(window=config.get("sliding_window"))
    return Architecture(
        vocabulary=config["vocab_size"],
        width=width,
        hidden=config["intermediate_size"],
        heads=heads,
        key_heads=config.get("num_key_value_heads") or heads,
        head_size=head_size,
        context=context,
        layers=tuple(layers[kind] for kind in _layer_types(config)),
        epsilon=float(config["rms_norm_eps"]),
        score_scale=1 / math.sqrt(config["query_pre_attn_scalar"] if is_gemma else head_size),
        activation=_ACTIVATIONS[activation],
        embedding_scale=math.sqrt(width) if is_gemma else 1,
        norm_offset=float(is_gemma),
        logit_cap=float(config.get("final_logit_softcapping") or 0) if is_gemma else 0,
    )


def _layer_types(config: Mapping[str, Any]) -> list[str]:
    family, numbers = config["model_type"], range(positive(config["num_hidden_layers"], "layers", MOST_LAYERS))
    if family == GEMMA:
        slides = [(number + 1) % config["sliding_window_pattern"] != 0 for number in numbers]
    elif family.startswith("qwen") and config.get("use_sliding_window"):
        slides = [number >= config["max_window_layers"] for number in numbers]
    elif family == "mistral":
        slides = [True] * len(numbers)
    else:
        return ["full_attention"] * len(numbers)
    kinds = config.get("layer_types") or ["sliding_attention" if flag else "full_attention" for flag in slides]
    if len(kinds) != len(numbers) or not set(kinds) <= {"sliding_attention", "full_attention"}:
        raise FormatError(f"its layer_types must name full or sliding attention for each of its {len(numbers)} layers")
    return list(kinds)


def _rope(config: Mapping[str, Any], layer_type: str) -> dict[str, Any]:
    """Older files keep the base apart from the scaling, and newer ones may have a set for each type of layer."""
    outer = {name: config[name] for name in ("rope_theta", "partial_rotary_factor") if config.get(name) is not None}
    newer, scaling = config.get("rope_parameters") or {}, config.get("rope_scaling") or {}
    if config["model_type"] != GEMMA:
        return outer | (scaling or newer)
    if layer_type == "sliding_attention":
        outer, scaling = outer | {"rope_theta": config["rope_local_base_freq"]}, {}
    own = newer.get(layer_type) or {}
    return outer | own | scaling | ({"rope_type": scaling["type"]} if "type" in scaling else {})
