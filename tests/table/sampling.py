"""The ops behind random draws."""

import numpy as np

import tape
from tests.table import Call, Row, sample

WORD = 2**32


def philox_block(counter, key):
    """Philox4x32-10 on Python's integers."""
    (a, b, c, d), (first, second) = counter, key
    for _ in range(10):
        (high, low), (other_high, other_low) = (
            divmod(a * 0xD2511F53, WORD),
            divmod(c * 0xCD9E8D57, WORD),
        )
        a, b, c, d = other_high ^ b ^ first, other_low, high ^ d ^ second, low
        first, second = (first + 0x9E3779B9) % WORD, (second + 0xBB67AE85) % WORD
    return a, b, c, d


def philox(key, number, *, shape, dtype):
    key, number = (divmod(int(x) % WORD**2, WORD)[::-1] for x in (key, number))
    size = int(np.prod(shape))
    words = np.array([philox_block((i, 0, *number), key) for i in range(size // 2 + 1)], "<u4")
    wide = words.ravel().view("<u8")
    values = {
        "uint64": wide,
        "float64": (wide >> 11) / 2**53,
        "float32": (words.ravel() >> 8) / 2**24,
    }
    return values[dtype][:size].astype(dtype).reshape(shape)


def permutation(bits):
    result = np.empty(bits.shape, np.int64)
    for row in np.ndindex(bits.shape[:-1]):
        order = []
        for i, word in enumerate(bits[row].tolist()):
            order.append(i)
            order[i], order[word % (i + 1)] = order[word % (i + 1)], i
        result[row] = order
    return result


STATE = sample("", -(2**62), 2**62, "int64"), sample("", -(2**62), 2**62, "int64")

ROWS = [
    Row(
        "Philox",
        lambda *state, **attrs: tape.execute("Philox", *state, **attrs),
        philox,
        [
            Call(*STATE, shape=(3, 50), dtype="float32"),
            Call(*STATE, shape=(67,), dtype="float64"),
            Call(*STATE, shape=(), dtype="uint64"),
            Call(*STATE, shape=(0,), dtype="uint64"),
        ],
        ["int64"],
        bad=[Call(*STATE, shape=(2,), dtype="int8"), Call(*STATE, shape=(-2,), dtype="uint64")],
        ulps=0,
    ),
    Row(
        "Permutation",
        lambda bits: tape.execute("Permutation", bits),
        permutation,
        [Call(sample("mn", 0, 2**50)), Call(sample("k", 0, 2**50))],
        ["uint64"],
        bad=[Call(sample("", 0, 9))],
    ),
]
