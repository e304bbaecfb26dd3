"""Beside its weights, a model takes about the memory of the keys and values that it has read."""

import sys

import pytest
from language_models import tiny
from processes import run_script
from vocabularies import decoder, tokenizer_of, write_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

MEASURE = """
import re, sys, niello.llm
def status(name): return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
model = niello.llm.load(sys.argv[1], threads=2)
model.generate(["🦙" * 64, "a"], max_tokens=2, seed=0)
open("/proc/self/clear_refs", "w").write("5")  # It resets the peak.
before = status("VmRSS")
model.generate(["🦙" * int(count) for count in sys.argv[2:]], max_tokens=3, seed=0)
print(status("VmHWM") - before)
"""


@pytest.mark.parametrize("counts", [[256], [60] * 4, [150, 15, 15, 15]], ids=str)
def test_neither_spare_room_nor_a_second_copy_counts(counts, tmp_path):
    layers, heads, size = 16, 8, 256
    sizes = {"num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": heads, "head_dim": size}
    write_folder(tmp_path, tokenizer_of("gpt-2"), decoder(**sizes, max_position_embeddings=4096))
    tokens = sum(4 * count + 3 for count in counts)
    assert int(run_script(MEASURE, tmp_path, *counts)) < 1.3 * tokens * layers * 2 * heads * size * 2


def test_many_prompts_do_not_each_keep_their_logits(tmp_path):
    vocabulary, prompts = 100_000, 320
    write_folder(tmp_path, tokenizer_of("gpt-2"), tiny(vocab_size=vocabulary))
    assert int(run_script(MEASURE, tmp_path, *[1] * prompts)) < prompts * vocabulary * 4 / 4
