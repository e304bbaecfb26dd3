"""Replies: their text, their ends, their sampling and their caches."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats
import torch
import transformers
from vocabularies import decoder, reciting, tokenizer_of, write_file, write_folder

import niello.llm
from niello.llm.sampling import Sampler, Sampling

PROMPTS = ["The capital of", "it's", "1. one 2. two, and the capital of Italy is Rome", "🦙"]


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    """Ours, and `transformers`' with its tokenizer."""
    folder, reference = tmp_path_factory.mktemp("model"), decoder()
    tokenizer = write_folder(folder, tokenizer_of("llama-bpe"), reference)
    return niello.llm.load(folder), reference, tokenizer


@pytest.fixture
def model(random_model):
    return random_model[0]


def said(text):
    return [{"role": "user", "content": text}]


def recital(folder, kind, spellings):
    tokenizer = tokenizer_of(kind)
    write_folder(folder, tokenizer, reciting(list(map(tokenizer.token_to_id, spellings))))
    return niello.llm.load(folder, device="reference")


@pytest.mark.parametrize("penalty", [1.0, 1.5])
def test_greedy_tokens_alone_and_in_a_batch(random_model, penalty):
    model, reference, tokenizer = random_model
    options, texts = {"max_tokens": 12, "repetition_penalty": penalty}, []
    for prompt in PROMPTS:
        reply, given = model.generate(prompt, **options), torch.tensor([tokenizer.encode(prompt)])
        texts.append("".join(reply))
        expected = reference.generate(given, max_new_tokens=12, repetition_penalty=penalty, do_sample=False)
        assert reply.prompt + reply.tokens == expected[0].tolist()
    assert model.generate(PROMPTS * 5, **options) == texts * 5


def test_the_rows_of_a_batch_end_apart(model):
    prompts = [*PROMPTS[1:], "🦙" * 149]  # The last reaches the context's end.
    options = {"max_tokens": 30, "stop": ["a", "e"], "seed": 3}
    replies = [model.generate(prompt, **options) for prompt in prompts]
    assert model.generate(prompts, **options) == list(map("".join, replies))
    assert len({len(reply.tokens) for reply in replies}) > 2
    assert model.generate([]) == []


def test_a_long_prompt_does_not_join_many_short_ones(model):
    def submissions(*batches):
        with niello.trace() as trace:
            texts = [text for prompts in batches for text in model.generate(prompts, max_tokens=4)]
        return trace.submissions, texts

    short, long = ["a"] * 8, ["🦙" * 140]
    assert submissions(short + long) == submissions(short, long)
    assert submissions(short[:2] + long)[0] < submissions(short[:2], long)[0]


def test_a_seed_repeats_a_reply_and_equal_prompts_of_a_batch_differ(model):
    first, again, other = ("".join(model.chat(said("Rome"), max_tokens=20, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(model.generate(["Rome"] * 3, max_tokens=20, seed=1))) == 3


PROCESSORS = {
    "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.6},
        {"top_k": 7},
        {"top_p": 0.7},
        {"min_p": 0.1},
        {"temperature": 1.5, "top_k": 60, "top_p": 0.8, "min_p": 0.25, "repetition_penalty": 1.4},
    ],
    ids=str,
)
def test_tokens_are_drawn_as_transformers_draws_them(options, rng):
    logits = 3 * rng.standard_normal(1300, np.float32)
    prompt, scores = np.argsort(logits)[-9::2].tolist(), torch.tensor(logits[None])
    for name in filter(options.__contains__, PROCESSORS):
        scores = PROCESSORS[name](options[name])(torch.tensor([prompt]), scores)
    expected = 1500 * scores.double().softmax(-1)[0].numpy()
    drawn = [Sampler(Sampling(**options, seed=seed), prompt).choose(logits) for seed in range(1500)]
    counts, is_common = np.bincount(drawn, minlength=len(logits)), expected > 5
    assert not counts[expected == 0].any()
    cells = np.array([[*x[is_common], x[~is_common].sum()] for x in (counts, expected)])
    assert scipy.stats.chisquare(*cells[:, cells[1] > 0]).pvalue > 1e-3


@pytest.mark.parametrize("kind", ["sentencepiece", "gpt-2"])
def test_a_character_is_never_split(kind, tmp_path):
    tokenizer = tokenizer_of(kind)
    spellings = tokenizer.encode("T🦙é", add_special_tokens=False).tokens[-7:]
    model = recital(tmp_path, kind, [*spellings, "</s>"])
    assert list(reply := model.generate("T")) == ["🦙", "é"]
    assert (reply.ending, len(reply.tokens)) == ("end", 7)
    assert list(reply := model.generate("T", max_tokens=5)) == ["🦙"]
    assert reply.ending == "max_tokens"


def test_a_leading_space_continues_a_text_but_does_not_begin_a_message(tmp_path):
    model = recital(tmp_path, "sentencepiece", ["\n", "▁capital", "▁of", "</s>"])
    assert list(model.generate("the\n")) == [" capital", " of"]
    assert list(model.chat(said("the"))) == ["capital", " of"]


@pytest.mark.parametrize(
    ("stop", "text", "ending"),
    [
        ("l of i", " capita", "stop"),
        (["ital", "cap"], " ", "stop"),
        ("l of F", " capital of is", "end"),
        ("s.", " capital of is", "end"),
        ("<|im_end|>", " capital of", "stop"),
    ],
)
def test_a_stop_string_never_shows(stop, text, ending, tmp_path):
    model = recital(tmp_path, "sentencepiece", ["\n", "▁capital", "▁of", "<|im_end|>", "▁", "i", "s", "</s>"])
    reply = model.generate("\n", stop=stop)
    assert ("".join(reply), reply.ending) == (text, ending)


def test_every_end_token_ends_a_reply(tmp_path):
    tokens = list(map(tokenizer_of("gpt-2").token_to_id, ["a", "b", "<|im_end|>", "c", "</s>"]))
    write_folder(tmp_path, tokenizer_of("gpt-2"), reciting(tokens))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [3, 4]}))
    for path in (tmp_path, write_file(tmp_path / "m.gguf", "gpt-2", reciting(tokens))):
        model = niello.llm.load(path, device="reference")
        assert model.generate(["a", "<|im_end|>"]) == ["b", "c"]


def test_a_reply_stops_at_the_end_of_the_context(model):
    reply = model.generate("🦙" * 149)
    list(reply)
    assert (reply.ending, len(reply.prompt) + len(reply.tokens)) == ("context", model.context)
    assert list(model.generate("a", max_tokens=0)) == []


def test_a_chat_reads_only_what_is_new(model, monkeypatch):
    messages, counts, feed = said("The capital of Italy. " * 12), [], niello.llm.Session.feed
    monkeypatch.setattr(niello.llm.Session, "feed", lambda self, new: counts.append(len(new)) or feed(self, new))
    first = len(model.chat(messages).prompt)
    next(model.chat(messages))  # It is abandoned.
    messages += [{"role": "assistant", "content": "Rome"}, *said("and France?")]
    second = model.chat(messages, max_tokens=8)
    counts.clear()
    text = "".join(second)
    assert counts[0] == len(second.prompt) - first
    list(model.chat(said("another"), max_tokens=1))
    assert "".join(model.chat(messages, max_tokens=8)) == text


def test_chats_that_overlap_do_not_mix(model):
    def answer(prompt):
        return model.chat(said(prompt), max_tokens=25)

    expected = [list(answer(prompt)) for prompt in PROMPTS]
    assert list(zip(*map(answer, PROMPTS))) == list(zip(*expected))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: list(answer(prompt)), PROMPTS)) == expected


@pytest.mark.parametrize(
    ("method", "argument", "options", "message"),
    [
        ("generate", "a", {"temperature": -1}, "temperature must be a number from 0"),
        ("generate", "a", {"top_p": float("nan")}, "top_p must be"),
        ("generate", "a", {"min_p": "0.1"}, "min_p must be"),
        ("generate", "a", {"top_k": 2.5}, "top_k must be a whole number"),
        ("generate", "a", {"repetition_penalty": 0}, "repetition_penalty must be"),
        ("generate", "a", {"max_tokens": -1}, "max_tokens must be"),
        ("generate", "a", {"stop": [""]}, "stop must be"),
        ("generate", "a", {"max_new_tokens": 5}, "no option 'max_new_tokens'"),
        ("generate", "a\ud800", {}, "lone surrogate"),
        ("generate", [1, 2], {}, "a string or a list of strings"),
        ("generate", ["a", "🦙" * 150], {}, "prompt 1: 601 tokens are beyond this model's context of 600"),
        ("generate", "🦙" * 150, {}, "601 tokens are beyond"),
        ("generate", "🦙" * 10**5, {}, "100,000 characters are beyond this model's context"),
        ("chat", "Hello", {}, "a list of messages"),
        ("chat", [], {}, "a list of messages"),
        ("chat", [{"role": "user", "text": "a"}], {}, "a role and its content"),
        ("chat", said("a"), {"max_new_tokens": 5}, "neither an option nor a variable"),
        ("chat", said("a"), {"bos_token": range(3)}, "only what JSON can hold"),
        ("chat", said("🦙" * 150), {}, "beyond this model's context"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_arguments_raise_at_the_call(model, method, argument, options, message):
    with pytest.raises(niello.NielloError, match=message):
        getattr(model, method)(argument, **options)
