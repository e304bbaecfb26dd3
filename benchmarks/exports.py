"""The benchmark models as ONNX files, exported on first use."""

from pathlib import Path

from niello.loading import locate

FOLDER = Path(__file__).parents[1] / ".cache" / "models"
MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
PUBLISHED = {
    "minilm": MINILM,
    "minilm-int8": "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx",
    "whisper-int8": "hf://Xenova/whisper-tiny/onnx/encoder_model_quantized.onnx",
}
REPOSITORIES = {
    "resnet50": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "distilgpt2": "distilbert/distilgpt2",
    "distilbert": "distilbert/distilbert-base-uncased",
    "bert": "google-bert/bert-base-uncased",
}
CONVNETS = {
    "squeezenet": (1, 3, 224, 224),
    "unet": (1, 3, 128, 128),
    "c3d": (1, 3, 16, 56, 56),
    "deeplab": (1, 3, 256, 256),
    "decoder": (1, 256, 8, 8),
}


def model_file(name: str) -> Path:
    if name in PUBLISHED:
        return locate(PUBLISHED[name])
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        if name.endswith("-qdq"):
            _quantise(model_file(name.removesuffix("-qdq")), path)
        elif name in CONVNETS:
            from benchmarks import convnets

            convnets.export(name, CONVNETS[name], path)
        else:
            export(_pretrained(name), name, path)
    return path


def _quantise(source: Path, path: Path) -> None:
    """With ONNX Runtime's tool, to the types that it runs best on x86."""
    import numpy as np
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        left = ({"x": np.random.default_rng(seed).standard_normal((1, 3, 224, 224), np.float32)} for seed in range(2))

        def get_next(self):
            return next(self.left, None)

    quantization.quantize_static(
        source, path, Images(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def export(module, kind: str, path: Path, **options) -> None:
    """Export a `transformers` model with one input, `x`, whose batch size and length are free."""
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, x):
            return self.module(x, **({"use_cache": False} if "gpt" in kind else {}))[0]

    if kind.startswith(("resnet", "vit", "mobilenet", "convnext")):
        side = getattr(module.config, "image_size", 224)
        example, free = torch.zeros(2, 3, side, side), {0: "batch"}
    else:
        example, free = torch.zeros(2, 8, dtype=torch.int64), {0: "batch", 1: "length"}
    if options.get("dynamo", True):
        options["dynamic_shapes"] = (dict.fromkeys(free, torch.export.Dim.DYNAMIC),)
    else:
        options["dynamic_axes"] = {"x": free}
    torch.onnx.export(FirstOutput().eval(), (example,), path, input_names=["x"], verbose=False, **options)


def export_decoder(module, path: Path) -> None:
    """Export a GPT-2 with its key-value cache as inputs and outputs."""
    import torch
    from transformers import DynamicCache

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = module

        def forward(self, ids, past):
            cache = DynamicCache()
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
                cache.update(keys, values, layer)
            out = self.model(input_ids=ids, past_key_values=cache, use_cache=True)
            return out.logits, *[x for layer in out.past_key_values.layers for x in (layer.keys, layer.values)]

    config, free = module.config, torch.export.Dim.DYNAMIC
    past = [torch.randn(1, config.n_head, 5, config.n_embd // config.n_head) for _ in range(2 * config.n_layer)]
    example, shapes = (torch.randint(0, config.vocab_size, (1, 3)), past), ({1: free}, [{2: free}] * len(past))
    torch.onnx.export(Decoder().eval(), example, path, dynamic_shapes=shapes, external_data=False, verbose=False)


def _pretrained(name: str):
    import transformers

    if name == "resnet18":  # Its speed does not depend on its weights.
        config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
        return transformers.ResNetForImageClassification(config)
    if name == "convnext":
        return transformers.ConvNextForImageClassification(transformers.ConvNextConfig(layer_scale_init_value=0.3))
    if name == "mobilenet":  # With the usual initial weights, its activations would die away.
        return transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(initializer_range=0.2))
    if name in ("resnet50", "vit"):
        return transformers.AutoModelForImageClassification.from_pretrained(REPOSITORIES[name])
    loader = transformers.AutoModelForCausalLM if "gpt" in name else transformers.AutoModel
    return loader.from_pretrained(REPOSITORIES[name])
