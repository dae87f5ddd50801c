"""Fine-tunes a pretrained GPT-2 on a text file, and prints what it then writes.

The weights stay frozen in bfloat16, and LoRA adapters beside them are trained and saved.
Ctrl-C saves a checkpoint, and the same command goes on from it. With --steps 0, it only writes.
"""

import argparse
import itertools
import sys
import unicodedata
from pathlib import Path

import numpy as np
from arguments import positive, whole_number
from gpt2_adapters import with_adapters
from gpt2_model import ModelError, load_pretrained, model_file
from gpt2_sampling import Sampler
from resuming import train
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tape

WARM_UP = 10  # steps
RANK = 8  # of the adapters of a new run


class TextError(Exception):
    """A file is not text, or has too little."""


def read_tokens(path, encoding, tokenizer):
    try:
        text = path.read_text(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except (UnicodeError, LookupError) as error:
        raise TextError(f"{path} is not {encoding} text: {error}. Give its --encoding.") from None
    if "\0" in text:
        raise TextError(f"{path} has null characters. If it is UTF-16, give its --encoding.")
    tokens = np.array(tokenizer.encode(unicodedata.normalize("NFC", text)).ids)
    if len(tokens) < 2 or text.isspace():
        raise TextError(f"{path} has too little text to learn from")
    return tokens


def finetune(model, saved, tokens, options):
    """Trains the model's variables. `saved` names the parts of it that a checkpoint holds."""
    variables, length = model.variables(), min(options.length, len(tokens) - 1)
    optimizer = tape.optim.AdamW(variables)

    @tape.function
    def update(windows):
        with tape.GradientTape() as t:
            loss = model.loss(windows[:, :-1], windows[:, 1:])
        gradients, _ = tape.optim.clip_by_global_norm(t.gradient(loss, variables), 1.0)
        optimizer.step(gradients)
        return loss

    def step(index):
        """The batch and the rate depend on the index alone, so a resumed run has the same."""
        rng = np.random.default_rng([options.seed, index])
        starts = rng.integers(len(tokens) - length, size=(options.batch_size, 1))
        share = min((index + 1) / WARM_UP, 1 - index / options.steps)
        optimizer.lr = share * options.learning_rate
        return update(tokens[starts + np.arange(length + 1)])

    train(step, options.steps, options.checkpoint, {**saved, "optimizer": optimizer})


def saved_rank(checkpoint):
    """The rank of a checkpoint's adapters, or 0 if it holds the whole model."""
    try:
        return len(tape.load(checkpoint).get("adapters.0.down.weight", ()))
    except FileNotFoundError:
        return RANK


def parse_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", type=Path, help="the file to learn from")
    add("--encoding", default="utf-8", help="of that file; default: %(default)s")
    add("--model", default="distilbert/distilgpt2", help="a folder, or a name on the hub")
    add("--checkpoint", help="a path or a URL; default: NAME.checkpoint.safetensors")
    add("--steps", type=whole_number, default=100, help="default: %(default)s")
    add("--batch-size", type=positive(int), default=4, help="default: %(default)s")
    add("--length", type=positive(int), default=128, help="tokens in an example; default: 128")
    add("--rank", type=whole_number, help=f"0 trains all; default: the checkpoint's, or {RANK}")
    add("--learning-rate", type=positive(float), help="default: 1e-3, or 1e-4 with --rank 0")
    add("--prompt", help="what to go on from; default: the start of the text")
    add("--sample-length", type=whole_number, default=80, help="in tokens; default: %(default)s")
    add("--temperature", type=positive(float), default=0.8, help="default: %(default)s")
    add("--seed", type=whole_number, default=0, help="default: %(default)s")
    options = parser.parse_args(arguments)
    options.checkpoint = options.checkpoint or f"{options.text.stem}.checkpoint.safetensors"
    options.rank = saved_rank(options.checkpoint) if options.rank is None else options.rank
    options.learning_rate = options.learning_rate or (1e-3 if options.rank else 1e-4)
    return options


def load_tokenizer(model):
    path = model_file(model, "tokenizer.json")
    try:
        return Tokenizer.from_buffer(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is no tokenizer: {error}") from None


def main(arguments=None):
    options = parse_options(arguments)
    tokenizer = load_tokenizer(options.model)
    tokens = read_tokens(options.text, options.encoding, tokenizer)
    print(f"Read {len(tokens):,} tokens from {options.text}")
    model = load_pretrained(options.model, options.seed)
    if options.length > model.context:
        raise ModelError(f"{options.model} takes a --length of at most {model.context}")
    if options.rank:
        model, adapters = with_adapters(model, options.rank, options.seed)
    saved = {"adapters": adapters, "dropout": model.drop} if options.rank else {"model": model}
    finetune(model, saved, tokens, options)

    prompt = tokenizer.encode(options.prompt).ids if options.prompt else tokens[:8].tolist()
    stream = DecodeStream(skip_special_tokens=False)  # a character may span several tokens
    sampler = Sampler(model.eval(), min(model.context, len(prompt) + options.sample_length))
    rng = np.random.default_rng(options.seed)
    sample = sampler.sample(prompt, options.sample_length, options.temperature, rng)
    for token in itertools.chain(prompt, sample):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # the model may write what the terminal cannot show
    try:
        main()
    except (ModelError, TextError, OSError, tape.TapeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
