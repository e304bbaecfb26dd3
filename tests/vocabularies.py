"""Small tokenizers of each family, learnt from a few lines, in folders and in GGUF files beside a tiny decoder."""

import functools
import itertools
import json

import torch
import transformers
from language_models import tiny, write_gguf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers.integrations.gguf.gguf_tokenizer_mapping import GGUF_PRE_TOKENIZER_SPLITS

SIZE = 512  # Of the decoder's vocabulary, which is padded beyond each tokenizer's.
TEXTS = [
    "The capital of France is Paris, and the capital of Italy is Rome.",
    " it's there; they'll SAY IT'S theirs, and camelCase/paths/\n",
    "  two spaces,   three,\ttabs\n\n1. one\r\n2.  22 333 4444 55555",
    "naïve cafe\u0301 Привет 日本語 🦙 👩‍👩‍👧",
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa     ",
]
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@functools.cache
def _learnt(kind):
    tokenizer, options = Tokenizer(models.BPE()), {"special_tokens": list(SPECIAL), "initial_alphabet": []}
    if kind == "sentencepiece":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        options["special_tokens"] += [f"<0x{byte:02X}>" for byte in range(256)]
    else:  # With no pattern it learns merges across words, which show where a family cuts them.
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        options["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()
    lines = [word for text in TEXTS[:3] + TEXTS[4:] for word in [text, *text.split(" ")]]
    tokenizer.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=SIZE - 9, max_token_length=34, **options))
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], list(map(tuple, model["merges"]))


def tokenizer_of(kind):
    """`kind` is "sentencepiece", or GGUF's name for a pre-tokenizer."""
    if kind == "sentencepiece":
        tokenizer = Tokenizer(models.BPE(*_learnt(kind), byte_fallback=True, unk_token="<unk>", fuse_unk=True))
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        tokenizer.decoder = decoders.Sequence(steps)
    else:
        tokenizer = Tokenizer(models.BPE(*_learnt("bytes"), ignore_merges=kind in ("llama-bpe", "tekken")))
        words = GGUF_PRE_TOKENIZER_SPLITS.get(kind)
        steps = [pre_tokenizers.Split(Regex(words), "isolated")] if words else []
        steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not words))
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
        tokenizer.normalizer = normalizers.NFC() if kind == "qwen2" else None
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tokenizer


def decoder(family="llama", **settings):
    return tiny(family, vocab_size=SIZE, bos_token_id=1, eos_token_id=2, **settings)


def reciting(tokens):
    """A decoder that follows each of these distinct tokens with the next."""
    assert len(set(tokens[:-1])) == len(tokens) - 1
    model = decoder()
    for name, parameter in model.named_parameters():
        if "o_proj" in name or "down_proj" in name or "lm_head" in name:
            parameter.zero_()
    for token, following in itertools.pairwise(tokens):
        model.lm_head.weight[following] += model.model.embed_tokens.weight[token]
    return model


def write_folder(folder, tokenizer, model=None, **settings):
    """Returns what `transformers` makes of it."""
    (model or decoder()).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    usual = {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}, "unk_token": "<unk>"}
    usual |= {"pad_token": "<unk>", "tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | settings))
    return transformers.AutoTokenizer.from_pretrained(folder)


def write_file(path, kind, model=None, then=lambda writer: None):
    tokenizer = tokenizer_of(kind)
    tokens = [tokenizer.id_to_token(number) or f"[PAD{number}]" for number in range(SIZE)]
    types = {**dict.fromkeys(SPECIAL, 3), "<unk>": 2, "<think>": 4}

    def describe(writer):
        writer.add_tokenizer_model("llama" if kind == "sentencepiece" else "gpt2")
        writer.add_token_list(tokens)
        writer.add_token_types([types.get(token, 1) for token in tokens])
        if kind == "sentencepiece":
            writer.add_token_scores(torch.randint(-40, 0, [SIZE]).float().tolist())
        else:
            writer.add_tokenizer_pre(kind)
            writer.add_token_merges(list(map(" ".join, _learnt("bytes")[1])))
            writer.add_add_bos_token(True)
        writer.add_unk_token_id(0)
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)
        writer.add_chat_template(TEMPLATE)
        then(writer)

    return write_gguf(model or decoder(), path, describe=describe)
