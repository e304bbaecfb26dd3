"""Writes a Llama checkpoint as ONNX, in the form that onnxruntime-genai's builder and onnx-community export."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


@dataclass(frozen=True)
class Form:
    bits: int = 4
    block: int = 32
    accuracy_level: int = 4
    dtype: type = np.float32
    packs_qkv: bool = True  # One product for the queries, keys and values.
    rotates_inside: bool = True  # Or else RotaryEmbedding nodes read `position_ids`.


def quantised(matrix: np.ndarray, bits: int, block: int) -> tuple[np.ndarray, np.ndarray]:
    """The symmetric codes and scales of [outputs, inputs], as MatMulNBits takes them."""
    blocks, middle = matrix.astype(np.float32).reshape(len(matrix), -1, block), 1 << bits - 1
    scales = np.maximum(abs(blocks).max(-1), 1e-4) / (middle - 1)
    codes = (np.rint(blocks / scales[..., None]) + middle).astype(np.uint8)
    return sum(codes[..., k :: 8 // bits] << k * bits for k in range(8 // bits)), scales


def decoder(config: Mapping, weights: Mapping[str, np.ndarray], form: Form) -> onnx.ModelProto:
    """`config` and `weights` have the names of `transformers`. The embeddings are tied."""
    return _Writer(config, weights, form).model()


class _Writer:
    def __init__(self, config, weights, form):
        self.config, self.weights, self.form, self.nodes, self.constants = config, weights, form, [], []
        self.heads, self.key_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.size = config["hidden_size"] // self.heads
        self.inputs, self.outputs = [], []

    def model(self):
        config, form, tokens = self.config, self.form, ["batch_size", "sequence_length"]
        ids, mask = (
            self.input("input_ids", np.int64, tokens),
            self.input("attention_mask", np.int64, [tokens[0], "total_sequence_length"]),
        )
        positions = None if form.rotates_inside else self.input("position_ids", np.int64, tokens)
        last = self.op("Sub", self.op("ReduceSum", mask, self.constant([1])), self.constant([1]))
        total = self.op("Gather", self.op("Shape", mask), self.constant(1))
        lengths = [self.op("Cast", x, to=TensorProto.INT32) for x in (last, total)]
        angles = np.outer(
            np.arange(config["max_position_embeddings"]),
            config["rope_theta"] ** -(np.arange(0, self.size, 2) / self.size),
        )
        tables = [self.constant(function(angles).astype(form.dtype)) for function in (np.cos, np.sin)]

        embedding = self.weights["model.embed_tokens.weight"]
        codes, scales = self.matrix(embedding)
        rows = self.op("Reshape", codes, self.constant([len(embedding), -1]))
        x = self.fused("GatherBlockQuantized", rows, ids, scales, bits=form.bits, block_size=form.block)
        epsilon = config["rms_norm_eps"]
        normal = self.op("SimplifiedLayerNormalization", x, self.gains("layers.0.input_layernorm"), epsilon=epsilon)
        for number in range(count := config["num_hidden_layers"]):
            layer = f"layers.{number}"
            attended = self.attention(normal, number, lengths, tables, positions)
            normal, x = self.add_and_normalize(x, attended, f"{layer}.post_attention_layernorm")
            gate, up = (self.project(normal, f"{layer}.mlp.{part}") for part in ("gate", "up"))
            hidden = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
            following = "norm" if number + 1 == count else f"layers.{number + 1}.input_layernorm"
            normal, x = self.add_and_normalize(x, self.project(hidden, f"{layer}.mlp.down"), following)
        self.output("logits", self.multiply(normal, embedding.shape, codes, scales), [*tokens, len(embedding)])
        graph = helper.make_graph(
            self.nodes, "decoder", self.inputs, [self.outputs.pop(), *self.outputs], self.constants
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def attention(self, x, number, lengths, tables, positions):
        prefix, form = f"layers.{number}.self_attn", self.form
        names = [f"{prefix}.{part}" for part in "qkv"]
        parts = [self.project(x, *names), "", ""] if form.packs_qkv else [self.project(x, name) for name in names]
        if positions:
            parts[:2] = (self.fused("RotaryEmbedding", part, positions, *tables) for part in parts[:2])
        shape = ["batch_size", self.key_heads, "past_sequence_length", self.size]
        pasts = [self.input(f"past_key_values.{number}.{part}", form.dtype, shape) for part in ("key", "value")]
        options = {"num_heads": self.heads, "kv_num_heads": self.key_heads, "do_rotary": int(not positions)}
        inputs = *parts, *pasts, *lengths, *([] if positions else tables)
        mixed, *presents = self.fused("GroupQueryAttention", *inputs, results="abc", **options)
        for part, present in zip(("key", "value"), presents):
            self.output(f"present.{number}.{part}", present, [*shape[:2], "total_sequence_length", self.size])
        return self.project(mixed, f"{prefix}.o")

    def add_and_normalize(self, x, skip, name):
        options = {"results": "a__b", "epsilon": self.config["rms_norm_eps"]}
        normal, _, _, total = self.fused("SkipSimplifiedLayerNormalization", x, skip, self.gains(name), **options)
        return normal, total

    def project(self, x, *names):
        matrix = np.concatenate([self.weights[f"model.{name}_proj.weight"] for name in names])
        return self.multiply(x, matrix.shape, *self.matrix(matrix))

    def multiply(self, x, shape, codes, scales):
        options = {"bits": self.form.bits, "block_size": self.form.block, "accuracy_level": self.form.accuracy_level}
        return self.fused("MatMulNBits", x, codes, scales, N=shape[0], K=shape[1], **options)

    def matrix(self, matrix):
        codes, scales = quantised(matrix, self.form.bits, self.form.block)
        return self.constant(codes), self.constant(scales.astype(self.form.dtype))

    def gains(self, name):
        return self.constant(self.weights[f"model.{name}.weight"].astype(self.form.dtype))

    def constant(self, values):
        self.constants.append(numpy_helper.from_array(np.asarray(values), name := f"c{len(self.constants)}"))
        return name

    def input(self, name, dtype, shape):
        self.inputs.append(_declared(name, dtype, shape))
        return name

    def output(self, name, value, shape):
        """`value` is a result of the last node, and is read by no other."""
        results = self.nodes[-1].output
        results[list(results).index(value)] = name
        self.outputs.append(_declared(name, self.form.dtype, shape))

    def fused(self, op_type, *inputs, **options):
        return self.op(op_type, *inputs, domain="com.microsoft", **options)

    def op(self, op_type, *inputs, results="a", **attributes):
        """`results` has a letter for each output, and `_` for one that is left out."""
        name = f"{op_type}_{len(self.nodes)}"
        outputs = ["" if letter == "_" else f"{name}:{letter}" for letter in results]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs if outputs[1:] else outputs[0]


def _declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
