"""The commands that take a language model."""

import io
import re
import sys

import pytest
from vocabularies import write_file

import niello.llm


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("model") / "m.gguf", "sentencepiece")


@pytest.fixture(scope="module")
def model(path):
    return niello.llm.load(path, device="reference")


@pytest.fixture
def generate(invoke, path, monkeypatch):
    def run(*arguments, typed=b"", is_terminal=False, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed)))
        monkeypatch.setattr(sys.stdin, "isatty", lambda: is_terminal)
        return invoke(["generate", path, "--device", "reference", "--max-tokens", 5, *arguments], status)

    return run


def reply_to(model, *turns, **options):
    messages = [{"role": role, "content": content} for role, content in turns]
    return "".join(model.chat(messages, max_tokens=5, **options))


def test_a_prompt_as_an_argument_or_piped(generate, model):
    output, errors = generate("Rome é", "--system", "Be brief.", "--seed", 4, "--top-k", 30)
    assert output == reply_to(model, ("system", "Be brief."), ("user", "Rome é"), seed=4, top_k=30) + "\n"
    assert re.fullmatch(r"5 tokens at [\d.]+ tokens/s, .*stopped by --max-tokens\n", errors)
    expected = "".join(model.generate("Rome é", max_tokens=5))
    assert generate("--raw", typed="Rome é\r\n".encode("utf-8-sig"))[0] == expected + "\n"


def test_a_chat_on_a_terminal(generate, model):
    output, errors = generate(typed=b"one\n\n" + b"q" * 700 + b"\ntwo\n/clear\none\n", is_terminal=True)
    first = reply_to(model, ("user", "one"))
    second = reply_to(model, ("user", "one"), ("assistant", first), ("user", "two"))
    assert output == f"> {first}\n> > > {second}\n> > {first}\n> \n"
    assert "beyond this model's context" in errors


@pytest.mark.parametrize(
    ("arguments", "typed", "message"),
    [
        ([], b"\n", "there is no prompt"),
        ([], b"caf\xe9", "not text in UTF-8"),
        (["a", "--top-p", 2], b"", "top_p must be"),
        (["a", "--weights", "q3"], b"", "weights must be"),
        (["a", "--raw", "--system", "b"], b"", "cannot go with --raw"),
    ],
)
def test_bad_input(generate, arguments, typed, message):
    assert message in generate(*arguments, typed=typed, status=2)[1]


def test_the_other_commands(invoke, path):
    output, _ = invoke(["bench", path, "--rounds", 1, "--shape", "after=3", "--device", "reference"])
    assert re.search(r"prompt +256 +3 .*\ndecoding +32 +3 ", output)
    assert "blk.1.ffn_down" in invoke(["explain", path, "--shape", "tokens=2"])[0]
    assert "at most 600 tokens" in invoke(["info", path])[0]
    assert "contract" in invoke(["explain", path, "--ir", "graph"])[0]
    for arguments, message in {"--shape x=1": "takes tokens=N", "--shape tokens=601": "context of 600"}.items():
        assert message in invoke(["bench", path, *arguments.split()], status=2)[1]
    assert f"`niello generate {path}`" in invoke(["run", path], status=2)[1]
