"""A root inside a loss: how far the volatilities that a model's prices imply are from quotes."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

strikes, quotes = [0.9, 1.0, 1.2], [0.28, 0.24, 0.26]
start = np.array([0.6, 0.15, 0.35])


def price(volatility, strike):
    d = -np.log(strike) / volatility + volatility / 2
    return ndtr(d) - strike * ndtr(d - volatility)


def loss(p):
    weight, calm, wild = p
    total = 0.0
    for strike, quote in zip(strikes, quotes):
        mixed = weight * price(calm, strike) + (1 - weight) * price(wild, strike)
        implied = brentq(lambda v, k, target: price(v, k) - target, 0.01, 2.0, (strike, mixed))
        total += (implied - quote) ** 2
    return total
