"""GPT-2, with the names that its files on the Hugging Face hub give its weights."""

import json
from pathlib import Path

import numpy as np

import tape
from tape import nn

PROJECTIONS = ("c_attn.weight", "c_proj.weight", "c_fc.weight")  # stored as (inputs, outputs)
CAUSAL_MASKS = (".attn.bias", ".attn.masked_bias")  # constants that old files hold
ARCHITECTURE = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "tie_word_embeddings": True,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


class ModelError(Exception):
    """A model cannot be found, or is not a GPT-2."""


class Cache:
    """An attention layer's keys and values, for one sequence of up to `size` tokens."""

    def __init__(self, attention, size):
        shape = 1, attention.heads, size, attention.width // attention.heads
        self.keys, self.values = (tape.Variable(np.zeros(shape, np.float32)) for _ in range(2))

    def extended(self, positions, key, value):
        """Writes some positions in place. Gives all, and which of those each new one may see."""
        self.keys[:, :, positions], self.values[:, :, positions] = key, value
        return self.keys, self.values, np.arange(self.keys.shape[2]) <= positions[:, None]


class Attention(nn.Module):
    def __init__(self, config, rng):
        width, self.heads = config["n_embd"], config["n_head"]
        self.width = width
        self.dropout, self.rng = config.get("attn_pdrop", 0.1), rng
        self.c_attn = nn.Linear(width, 3 * width, rng=rng)
        self.c_proj = nn.Linear(width, width, rng=rng)

    def forward(self, x, positions, cache):
        batch, length, _ = x.shape
        packed = self.c_attn(x).reshape(batch, length, 3, self.heads, -1)
        query, key, value = (packed[:, :, part].swapaxes(1, 2) for part in range(3))
        rate = self.dropout if self.training else 0.0
        key, value, mask = cache.extended(positions, key, value) if cache else (key, value, None)
        mixed = nn.scaled_dot_product_attention(
            query, key, value, mask, causal=not cache, dropout=rate, rng=self.rng
        )
        return self.c_proj(mixed.swapaxes(1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, width, inner, rng):
        self.c_fc = nn.Linear(width, inner, rng=rng)
        self.c_proj = nn.Linear(inner, width, rng=rng)

    def forward(self, x):
        return self.c_proj(nn.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config, rng):
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.ln_1 = nn.LayerNorm(width, eps=eps)
        self.attn = Attention(config, rng)
        self.ln_2 = nn.LayerNorm(width, eps=eps)
        self.mlp = FeedForward(width, config.get("n_inner") or 4 * width, rng)
        self.drop = nn.Dropout(config.get("resid_pdrop", 0.1), rng=rng)

    def forward(self, x, positions, cache):
        x = x + self.drop(self.attn(self.ln_1(x), positions, cache))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    """`config` is the dict in a model's config.json."""

    def __init__(self, config, seed=0):
        rng, width = tape.random.Generator(seed), config["n_embd"]
        self.context = config["n_positions"]
        self.wte = nn.Embedding(config["vocab_size"], width, rng=rng)
        self.wpe = nn.Embedding(self.context, width, rng=rng)
        self.drop = nn.Dropout(config.get("embd_pdrop", 0.1), rng=rng)
        self.h = [Block(config, rng) for _ in range(config["n_layer"])]
        self.ln_f = nn.LayerNorm(width, eps=config["layer_norm_epsilon"])

    def forward(self, tokens, positions=None, caches=None):
        """The features of (batch, length) tokens. With a `Cache` for each block, they go on from
        the tokens at earlier positions."""
        positions = np.arange(tokens.shape[1]) if positions is None else positions
        x = self.drop(self.wte(tokens) + self.wpe(positions))
        for block, cache in zip(self.h, caches or [None] * len(self.h)):
            x = block(x, positions, cache)
        return self.ln_f(x)

    def logits(self, features):
        return nn.linear(features, self.wte.weight)

    def loss(self, tokens, following):
        return nn.cross_entropy(self.logits(self(tokens)), following)


def model_file(model, name):
    """A file of a model, which is a folder or a name on the hub."""
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise ModelError(f"there is no {name} in {model}")
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except (OSError, ValueError) as error:
        raise ModelError(f"{model} is no folder, and the hub gave no {name}: {error}") from None


def from_hub_layout(tensors):
    """A file's weights, or their gradients, as `GPT2.state_dict` has them."""
    return {
        name.removeprefix("transformer."): x.T if name.endswith(PROJECTIONS) else x
        for name, x in tensors.items()
        if not name.endswith(CAUSAL_MASKS) and name != "lm_head.weight"
    }


def load_pretrained(model, seed=0):
    path = model_file(model, "config.json")
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is not JSON: {error}") from None
    for setting, value in ARCHITECTURE.items():
        if config.get(setting, value) != value:
            raise ModelError(f"{path} has the {setting} {config[setting]!r}, not {value!r}")
    try:
        network = GPT2(config, seed)
    except KeyError as setting:
        raise ModelError(f"{path} lacks {setting}") from None
    network.load_state_dict(from_hub_layout(tape.load(model_file(model, "model.safetensors"))))
    return network
