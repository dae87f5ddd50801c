"""A user's kernel, in a module that has the name of one of the library's folders."""

import numba

import tape


@numba.njit
def _softsign(x):
    out = x.copy()
    for index in range(x.size):
        out.flat[index] /= 1 + abs(x.flat[index])
    return out


softsign = tape.register_op("Softsign", _softsign)
