"""Compares a pretrained GPT-2 on tape with the same in transformers, on PyTorch.

It checks the loss and every gradient, and measures a training step with AdamW: its time, and the
peak memory of the process. Each job has a process of its own. Neither side uses dropout.

It also measures sampling from a key-value cache. There tape runs as the example does, in bfloat16
with adapters, and transformers runs the bare model in float32 and in bfloat16.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

TOLERANCE = 1e-3
ADAMW = {"lr": 5e-5, "weight_decay": 0.01}
PROMPT, TEMPERATURE = [*range(1000, 1016)], 0.8


class Tape:
    def __init__(self, name):
        from gpt2_model import load_pretrained

        self.model = load_pretrained(name).eval()

    def differentiate(self, tokens):
        import tape

        with tape.GradientTape() as t:
            loss = self.model.loss(tokens[:, :-1], tokens[:, 1:])
        return loss, t.gradient(loss, self.model.variables())

    def gradients(self, tokens):
        import tape

        loss, gradients = tape.function(self.differentiate)(tokens)
        return float(loss), dict(zip(self.model.named_variables(), gradients, strict=True))

    def trainer(self):
        import tape

        optimizer = tape.optim.AdamW(self.model.variables(), **ADAMW)

        @tape.function
        def step(tokens):
            loss, gradients = self.differentiate(tokens)
            optimizer.step(gradients)
            return loss

        return step

    def sampler(self, count, dtype):
        from gpt2_adapters import with_adapters
        from gpt2_sampling import Sampler

        model = with_adapters(self.model, rank=8)[0] if dtype == "bfloat16" else self.model
        sampler, rng = Sampler(model.eval(), len(PROMPT) + count), np.random.default_rng(0)
        return lambda: [*sampler.sample(PROMPT, count, TEMPERATURE, rng)]


class PyTorch:
    def __init__(self, name):
        sys.modules["kernels"] = None  # or transformers may take this project's folder for its own
        from transformers import GPT2LMHeadModel

        self.model = GPT2LMHeadModel.from_pretrained(name, use_kernels=False).eval()

    def differentiate(self, tokens):
        import torch

        tokens = torch.from_numpy(tokens)
        logits = self.model(tokens[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        del logits
        loss.backward()
        return loss.item()

    def gradients(self, tokens):
        from gpt2_model import from_hub_layout

        loss = self.differentiate(tokens)
        return loss, from_hub_layout({n: p.grad.numpy() for n, p in self.model.named_parameters()})

    def trainer(self):
        import torch

        # The fused update is PyTorch's fastest on a CPU, and its leanest.
        optimizer = torch.optim.AdamW(self.model.parameters(), fused=True, **ADAMW)

        def step(tokens):
            loss = self.differentiate(tokens)
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return step

    def sampler(self, count, dtype):
        import torch
        from gpt2_sampling import TOP

        model, prompt = self.model.to(getattr(torch, dtype)), torch.tensor([PROMPT])
        settings = {"do_sample": True, "top_k": TOP, "temperature": TEMPERATURE, "pad_token_id": 0}
        settings |= {"min_new_tokens": count, "max_new_tokens": count}
        settings |= {"attention_mask": torch.ones_like(prompt)}
        return torch.inference_mode()(lambda: model.generate(prompt, **settings)[0, len(PROMPT) :])


def write_gradients(side, name, tokens, path):
    loss, gradients = side(name).gradients(tokens)
    np.savez(path, **gradients)
    return loss


def time_steps(side, name, tokens, count):
    """The seconds that each step took, the last loss, and the peak resident bytes."""
    step, seconds = side(name).trainer(), []
    for _ in range(count):
        start = time.perf_counter()
        loss = float(step(tokens))
        seconds.append(time.perf_counter() - start)
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, loss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def time_sampling(side, name, count):
    """The most tokens a second, prompt and all, for each dtype."""
    model, rates = side(name), {}
    for dtype in "float32", "bfloat16":
        sample, seconds = model.sampler(count, dtype), []
        for _ in range(4):
            start = time.perf_counter()
            assert len(sample()) == count
            seconds.append(time.perf_counter() - start)
        rates[dtype] = count / min(seconds)
    return rates


def in_a_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def check(name, tokens):
    """Whether the loss and all the gradients agree."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {side: Path(folder, f"{side.__name__}.npz") for side in (Tape, PyTorch)}
        loss, expected = (in_a_process(write_gradients, s, name, tokens, paths[s]) for s in paths)
        with np.load(paths[Tape]) as ours, np.load(paths[PyTorch]) as theirs:
            errors = {
                key: np.linalg.norm(ours[key] - theirs[key]) / np.linalg.norm(theirs[key])
                for key in {*ours, *theirs}
            }
    worst = max(errors, key=errors.get)
    print(f"loss: {loss:.6f} on tape, {expected:.6f} on PyTorch")
    print(f"{len(errors)} gradients: the largest relative error is {errors[worst]:.1e}, in {worst}")
    return all(error <= TOLERANCE for error in [abs(loss / expected - 1), *errors.values()])


def measure(name, tokens, steps):
    print("| library | first step, s | least, s | median, s | peak memory, MiB | last loss |")
    print("| --- | --- | --- | --- | --- | --- |")
    for side in Tape, PyTorch:
        (first, *rest), loss, peak = in_a_process(time_steps, side, name, tokens, 1 + steps)
        times = " | ".join(f"{s:.2f}" for s in (first, min(rest), statistics.median(rest)))
        print(f"| {side.__name__} | {times} | {peak / 2**20:.0f} | {loss:.4f} |", flush=True)


def compare_sampling(name, count):
    ours, theirs = (in_a_process(time_sampling, side, name, count) for side in (Tape, PyTorch))
    print("| weights | tape, tokens/s | transformers, tokens/s | tape over their best |")
    print("| --- | --- | --- | --- |")
    for dtype, rate in ours.items():
        print(f"| {dtype} | {rate:.1f} | {theirs[dtype]:.1f} | {rate / max(theirs.values()):.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="distilbert/distilgpt2", help="a folder, or a name on the hub")
    add("--batch-size", type=int, default=4, help="default: %(default)s")
    add("--length", type=int, default=128, help="default: %(default)s")
    add("--steps", type=int, default=8, help="how many to time after the first; default: 8")
    add("--tokens", type=int, default=64, help="how many to sample; default: %(default)s")
    add("--only", choices=["check", "measure", "sample"])
    options = parser.parse_args()

    tokens = np.random.default_rng(0).integers(
        50_000, size=(options.batch_size, options.length + 1)
    )
    if options.only in (None, "check") and not check(options.model, tokens):
        sys.exit(f"error: they differ by more than {TOLERANCE}")
    if options.only in (None, "measure"):
        measure(options.model, tokens, options.steps)
    if options.only in (None, "sample"):
        compare_sampling(options.model, options.tokens)


if __name__ == "__main__":
    main()
