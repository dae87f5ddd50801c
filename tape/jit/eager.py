"""Runs a compiled function's Python itself, with arrays as tensors, as they are in a trace."""

import collections
import itertools
from collections.abc import Callable, Iterable

import numpy as np

from tape.autodiff.arguments import is_array
from tape.core.scope import local
from tape.core.tensor import Tensor
from tape.jit import containers
from tape.jit.keys import Call
from tape.kernels.runtime.layout import Array
from tape.ops.basic import aliases
from tape.ops.basic.casts import asarray

_OVERLAP_EFFORT = 10_000  # after this many steps of search, two arrays are taken to overlap


def run_eagerly(function: Callable[..., object], call: Call, as_numpy: bool) -> object:
    """What the function does to those tensors, and to their containers, reaches the caller."""
    arrays = [x for x in call.sources if is_array(x)]
    if not arrays or _any_overlap(x for x in arrays if isinstance(x, np.ndarray)):
        return _converted(function(*call.args, **call.kwargs), {}, as_numpy)
    if tracer := local.scope.tracer:
        for x in call.containers:
            for name in containers.split(x)[0].attributes:
                tracer.depend(x, name)
    stand_ins = [asarray(x) if is_array(x) else x for x in call.sources]
    given = call.substitute(stand_ins)
    originals = dict(zip(map(id, given.containers), call.containers))
    try:
        result = function(*given.args, **given.kwargs)
    finally:
        for source, x in zip(call.sources, stand_ins):
            if x is not source and aliases.was_written(x):
                write_back(source, x)
        sources = {**originals, **dict(zip(map(id, stand_ins), call.sources))}
        for index, (shell, children) in given.changes().items():
            new = [_converted(x, sources, holds_no_tensor(call)) for x in children]
            containers.fill(call.containers[index], shell, new)
    return _converted(result, originals, as_numpy)


def holds_no_tensor(call: Call) -> bool:
    """Whether the caller works in plain NumPy, so that its containers are to be given arrays."""
    scope = local.scope
    is_watched = scope.tapes or scope.interpreter
    return not is_watched and not any(isinstance(x, Tensor) for x in call.sources)


def write_back(source: Array, value: Tensor) -> None:
    """Gives the caller's array, or data frame, the new value of its stand-in."""
    if not isinstance(source, np.generic):
        source[slice(None) if source.ndim else ()] = np.asarray(value)


def overlap(a: Array, b: Array) -> bool:
    return np.may_share_memory(a, b, _OVERLAP_EFFORT)  # type: ignore[arg-type]


def _any_overlap(arrays: Iterable[Array]) -> bool:
    by_owner = collections.defaultdict(list)
    for x in arrays:
        by_owner[id(x if x.base is None else x.base)].append(x)
    pairs = (pair for group in by_owner.values() for pair in itertools.combinations(group, 2))
    return any(itertools.starmap(overlap, pairs))


def _converted(tree: object, originals: dict[int, object], as_numpy: bool) -> object:
    def replace(x: object) -> object:
        if isinstance(x, Tensor):
            return x.numpy() if as_numpy else x
        return containers.DESCEND if containers.is_container(type(x)) and changes(x) else x

    def changes(x: object) -> bool:
        """Whether anything inside is to be replaced. If not, it stays the same object."""
        pending, seen = [x], set()
        while pending:
            if id(x := pending.pop()) in originals or (as_numpy and isinstance(x, Tensor)):
                return True
            if id(x) not in seen and containers.is_container(type(x)):
                seen.add(id(x))
                pending += containers.split(x)[1]
        return False

    return containers.rebuild(tree, replace, dict(originals))
