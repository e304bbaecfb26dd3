"""`transformers`' `generate` on SmolLM2-135M in its default bfloat16, under `torch.compile` and in eager PyTorch."""

import argparse
import functools
import time
import warnings

import torch

from benchmarks.pytorch import THREADS, in_new_process
from niello.cli import peers
from niello.cli.console import print_table

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Tell me about the history of Paris."
NEW_TOKENS = 48


def measure(cache: str, rounds: int) -> list[str]:
    import transformers

    torch.set_num_threads(THREADS)
    warnings.filterwarnings("error", message="Niello leaves")
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    eager, ours = (transformers.AutoModelForCausalLM.from_pretrained(REPOSITORY) for _ in range(2))
    ours.forward = torch.compile(ours.forward, backend="niello", dynamic=True)
    settings = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False, **prompt}
    settings |= {"cache_implementation": "static"} if cache == "static" else {}
    calls = {
        name: functools.partial(model.generate, **settings) for name, model in (("niello", ours), ("eager", eager))
    }
    start = time.perf_counter()
    made = calls["niello"](return_dict_in_generate=True, output_logits=True)
    first = time.perf_counter() - start
    with torch.no_grad():  # Near ties flip, so the distributions are compared and not the text.
        expected = eager(made.sequences[:, :-1]).logits[0, -NEW_TOKENS:].float().log_softmax(1)
    divergence = torch.nn.functional.kl_div(
        torch.cat(made.logits).log_softmax(1), expected.exp(), reduction="batchmean"
    )
    seconds = peers.race(calls, rounds)
    speeds = [f"{NEW_TOKENS / seconds[name]:.0f}" for name in calls]
    return [cache, *speeds, f"{seconds['eager'] / seconds['niello']:.2f}x", f"{first:.0f}", f"{divergence:.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("caches", nargs="*", default=["default", "static"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(f"Tokens a second for a reply of {NEW_TOKENS}, with the prompt's time included. {THREADS} threads.")
    header = ["cache", "Niello", "eager", "ratio", "first reply, s", "KL divergence"]
    print_table([header, *(in_new_process(measure, cache, arguments.rounds) for cache in arguments.caches)])


if __name__ == "__main__":
    main()
