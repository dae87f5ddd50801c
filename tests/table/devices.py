"""The ops that move values between devices."""

import numpy as np

import tape
from tests.table import Call, Row, sample

ELSEWHERE = tape.Device()
BOTH = tape.devices.Parallel([ELSEWHERE, "cpu"])


def there_and_back(x):
    return tape.asarray(x).to_device(ELSEWHERE).to_device("cpu")


def swapped(a, b):
    return [part.to_device("cpu") for part in BOTH.unpack(BOTH.pack([a, b]))[::-1]]


def reduced(a, b):
    return BOTH.unpack(BOTH.all_reduce(BOTH.pack([a, b])))[1]


ROWS = [
    Row("Transfer", there_and_back, np.array, [Call(sample("mn"))]),
    Row("Pack", swapped, lambda a, b: [b, a], [Call(sample("mn"), sample("mn"))]),
    Row("Unpack", reduced, np.add, [Call(sample("mn"), sample("mn"))]),
]
