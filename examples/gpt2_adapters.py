"""LoRA (Hu and others, 2021): small trained terms beside the frozen layers of a GPT-2."""

import numpy as np

import tape
from tape import nn


class Adapter(nn.Module):
    """A linear map of low rank, which starts as zero."""

    def __init__(self, inputs, outputs, rank, rng):
        self.down = nn.Linear(inputs, rank, bias=False, rng=rng)
        self.up = nn.Linear(rank, outputs, bias=False, rng=rng)
        self.up.weight.assign(0.0)

    def forward(self, x):
        return self.up(self.down(x))


class Adapted(nn.Module):
    def __init__(self, base, rank, rng):
        outputs, inputs = base.weight.shape
        self.base, self.adapter = base, Adapter(inputs, outputs, rank, rng)

    def forward(self, x):
        return self.base(x) + self.adapter(x)


def with_adapters(model, rank, seed=0):
    """A copy of the model in bfloat16, with adapters on its blocks' linear layers, and those."""
    model, rng, adapters = model.astype(tape.bfloat16), np.random.default_rng(seed), []
    for block in model.h:
        for holder, names in (block.attn, ["c_attn", "c_proj"]), (block.mlp, ["c_fc", "c_proj"]):
            for name in names:
                setattr(holder, name, layer := Adapted(getattr(holder, name), rank, rng))
                adapters.append(layer.adapter)
    return model, nn.Sequential(*adapters)
