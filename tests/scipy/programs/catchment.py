"""A river's flow from its weather: a snowpack, a bucket of soil, and a unit hydrograph."""

import numpy as np
from numba import njit
from scipy import special, stats
from scipy.signal import lfilter

from tests.scipy.plain_scan import scan

rng = np.random.default_rng(0)
rain = rng.exponential(4.0, 60) * (rng.random(60) < 0.5)
temperature = np.linspace(-5, 12, 60) + rng.normal(size=60)
gauged = rng.uniform(0.5, 2.0, 60)
gauged[[7, 30]] = np.nan
start = np.array([2.0, 40.0, 1.7, 2.5, 0.8])


@njit
def soil(water, capacity, shape):
    store, runoff = capacity / 2, np.zeros(len(water))
    for day, arriving in enumerate(water):
        runoff[day] = arriving * (store / capacity) ** shape
        store += arriving - runoff[day]
        if store > capacity:
            runoff[day] += store - capacity
            store = capacity
        store -= min(store, 1.5 * store / capacity)
    return runoff


def loss(p):
    melting, capacity, shape, delay, recession = p

    def snow(pack, weather):
        frozen = special.expit(-weather["temperature"])
        pack = pack + frozen * weather["rain"]
        melt = np.minimum(pack, melting * np.maximum(weather["temperature"], 0))
        return pack - melt, melt + (1 - frozen) * weather["rain"]

    _, water = scan(snow, 0.0, {"rain": rain, "temperature": temperature})
    hydrograph = np.diff(stats.gamma.cdf(np.arange(10), delay))
    routed = np.convolve(soil(water, capacity, shape), hydrograph)[: len(rain)]
    flow = lfilter([1 - recession], [1, -recession], routed)
    return np.nanmean((flow - gauged) ** 2) / np.nanvar(gauged)
