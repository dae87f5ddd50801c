"""Writes text a token at a time. The keys and values of earlier tokens wait in a cache."""

import numpy as np
from gpt2_model import Cache

import tape

TOP = 40  # how many of the likeliest tokens a sample may choose from
KEPT = 0.75  # the share of a full cache's tokens from which it starts again


class Sampler:
    """Continues prompts with a model in eval mode, which sees at most `size` tokens."""

    def __init__(self, model, size):
        self.model, self.size = model, size
        self.caches = [Cache(block.attn, size) for block in model.h]

    @tape.function
    def predict(self, tokens, positions):
        """The logits after some tokens. The position is an input, so one trace serves them all."""
        return self.model.logits(self.model(tokens[None], positions, self.caches)[0, -1])

    def sample(self, prompt, count, temperature, rng):
        """Yields the tokens that follow a prompt."""
        tokens, unseen, filled = [*prompt], prompt[-self.size :], 0
        for _ in range(count):
            if filled + len(unseen) > self.size:
                unseen, filled = tokens[-max(int(KEPT * self.size), 1) :], 0
            logits = self.predict(np.array(unseen), filled + np.arange(len(unseen)))
            likeliest = np.argpartition(logits, -min(TOP, len(logits)))[-TOP:]
            noisy = logits[likeliest] / temperature + rng.gumbel(size=len(likeliest))
            tokens.append(int(likeliest[noisy.argmax()]))
            unseen, filled = tokens[-1:], filled + len(unseen)
            yield tokens[-1]
