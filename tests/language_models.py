"""Tiny random decoders from `transformers`, and the same as GGUF files in llama.cpp's conventions."""

import gguf
import numpy as np
import torch
import transformers
from gguf import GGMLQuantizationType

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {
    "vocab_size": 203,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 600,
    "rms_norm_eps": 1e-5,
}
# Where a block's float16 scales are, for the types that `gguf` cannot quantise to, and a size that suits them.
_SCALES = {"Q4_K": ([0, 2], [2e-4, 1.5e-3]), "Q5_K": ([0, 2], [1e-4, 1.5e-3]), "Q6_K": ([208], [4e-5])}


def tiny(family="llama", **settings):
    """Its norms and biases are random too, and its values are all bfloat16 and float16 numbers."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **SIZES | settings))
    for parameter in model.requires_grad_(False).parameters():
        noise = torch.randn_like(parameter)
        values = parameter + 0.2 * noise if parameter.ndim == 1 else 1.5 * noise / parameter.shape[1] ** 0.5
        parameter.copy_(values.half().bfloat16())
    return model.eval()


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([list(tokens)])).logits[0].numpy()


def divergence(expected, actual):
    """The mean KL divergence."""
    p, q = (torch.tensor(np.asarray(x), dtype=torch.float64).log_softmax(-1) for x in (expected, actual))
    return float((p.exp() * (p - q)).sum(-1).mean())


def blocks_of(matrix, kind, rng):
    if kind not in _SCALES:
        return gguf.quantize(matrix, GGMLQuantizationType[kind])
    length, size = gguf.GGML_QUANT_SIZES[GGMLQuantizationType[kind]]
    blocks = rng.integers(0, 256, (matrix.size // length, size), np.uint8)
    for start, scale in zip(*_SCALES[kind]):
        blocks[:, start : start + 2] = np.float16(rng.uniform(0.5, 1.5, (len(blocks), 1)) * scale).view(np.uint8)
    return blocks.reshape(len(matrix), -1)


def write_gguf(model, path, kinds=("F16",), describe=lambda writer: None, **options):
    """The matrices take the `kinds` in turn, and the model is given the values that they then have."""
    config, rng = model.config, np.random.default_rng(0)
    family = {"mistral": "llama", "gemma3_text": "gemma3"}.get(config.model_type, config.model_type)
    writer, count = gguf.GGUFWriter(path, family, **options), 0
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        data, kind = parameter.numpy() + (family == "gemma3" and "norm" in name), "F32"
        if parameter.ndim == 2:
            kind, count = kinds[count % len(kinds)], count + 1
            data = blocks_of(data, kind, rng)
            parameter.copy_(torch.tensor(gguf.dequantize(data, GGMLQuantizationType[kind])))
        if family == "llama" and ("q_proj" in name or "k_proj" in name):
            data = data.reshape(-1, 2, config.head_dim // 2, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), data, raw_dtype=GGMLQuantizationType[kind])
    _add_settings(writer, config, family)
    describe(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_settings(writer, config, family):
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    writer.add_rope_freq_base(rope["rope_theta"])
    if family == "gemma3":
        writer.add_sliding_window(config.sliding_window)
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope.get("original_max_position_embeddings", 0))
    if rope["rope_type"] == "llama3":
        scaled, _ = transformers.ROPE_INIT_FUNCTIONS["llama3"](config)
        plain = rope["rope_theta"] ** (-np.arange(0, config.head_dim, 2) / config.head_dim)
        writer.add_tensor("rope_freqs.weight", np.float32(plain / scaled.numpy()))
