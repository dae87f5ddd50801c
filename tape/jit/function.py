"""`function`: finds the path that fits a call, or traces a new one."""

import functools
import os
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any

from tape.autodiff.arguments import arrays_as_tensors, to_numpy, wants_numpy
from tape.compiler.graph import collector_paused
from tape.compiler.guards import GuardFailure
from tape.compiler.trace import Trace, Untraceable
from tape.core.definition import replacements
from tape.core.errors import ArgumentError, RegistryError, TraceError
from tape.core.scope import local
from tape.core.tensor import Tensor
from tape.core.user_ops import claim
from tape.jit.cache import Entry, TraceCache, counts
from tape.jit.calls import CallOp
from tape.jit.checking import check_against_eager
from tape.jit.inspection import Graph, describe
from tape.jit.keys import Call, argument_name, take_apart
from tape.jit.named import changes
from tape.jit.path import Path
from tape.jit.repeats import signature

_MODES = ("", "off", "check")


class Function:
    """A function that `tape.function` has compiled."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any], mode: str = "") -> None:
        if not callable(f):
            raise ArgumentError(f"tape.function needs a function, not {f!r}")
        self.__name__ = self.__qualname__ = type(f).__name__
        functools.update_wrapper(self, f, updated=())
        self._cache, self._mode = TraceCache(f, self.__name__), mode

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope, cache = local.scope, self._cache
        key: list[Any] = []
        inputs: list[Tensor] = []
        ids: list[int] = []
        if not (
            scope.is_idle
            and not self._mode
            and signature((*args, kwargs) if kwargs else args, key, inputs, ids)
            and (len(ids) < 2 or len({*ids}) == len(ids))
            and cache.captured.isdisjoint(ids)
        ):
            return self._call(args, kwargs, None)
        if repeat := cache.repeats.get(known := (*key, bool(kwargs))):
            path, names, state, revision, as_numpy = repeat
            if revision == len(replacements) and names.state() is state and path.fits():
                counts["cache_hits"] += 1
                inputs += path.captured
                return path.result(inputs, path.replay.run(inputs), as_numpy)
        return self._call(args, kwargs, known)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method, it keeps each instance's traces on that instance."""
        if not isinstance(getattr(instance, "__dict__", None), dict):  # a class, or one with slots
            return self if instance is None else types.MethodType(self, instance)
        methods = vars(instance).get("_compiled_methods")
        if methods is None or methods.instance is not instance:
            methods = vars(instance)["_compiled_methods"] = _Methods(instance)
        return methods[self]

    def __reduce__(self) -> Any:
        is_global = getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self
        return self.__qualname__ if is_global else (function, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"<tape.function {self.__qualname__}>"

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The simplified graph for these arguments. No variable changes."""
        try:
            path = Path(self.__wrapped__, take_apart(args, kwargs, ()), Trace())
        except Untraceable as reason:
            raise TraceError(f"{self.__name__} has no graph, because {reason}") from None
        return describe(path.replay.executable)

    def register(self, name: str, replace: bool = False) -> None:
        """Makes the function callable as `tape.execute(name, ...)`."""
        claim(name, replace)
        local.settings.functions[name] = self

    def unregister(self, name: str | None = None) -> None:
        """Undoes `register`, for one name or for all of this function's."""
        names = [
            known
            for known, f in local.settings.functions.items()
            if f is self and name in (None, known)
        ]
        if not names:
            raise RegistryError(f"{self.__name__} is not registered as {name or 'anything'}")
        for known in names:
            claim(known, replace=True)

    def _call(self, args: Any, kwargs: Any, signature: Hashable) -> Any:
        scope, mode = local.scope, self._mode
        as_numpy = wants_numpy((args, kwargs))
        # Inside another trace or a vmap, its ops simply join those around it.
        if scope.interpreter or scope.rules is not None or scope.on_exit or mode == "off":
            result = self._eagerly(args, kwargs)
        else:
            call = take_apart(args, kwargs, self._cache.captured)
            result = self._compiled(call, mode == "check" and not scope.tapes)
            if signature:
                self._cache.expect_again(signature, call, as_numpy)
        return to_numpy(result) if as_numpy else result

    def _eagerly(self, args: Any, kwargs: Any) -> Any:
        """Arrays become tensors, as they do in a trace."""
        args, kwargs = arrays_as_tensors((args, kwargs))
        return self.__wrapped__(*args, **kwargs)

    def _compiled(self, call: Call, check: bool) -> Any:
        entry = self._cache.entry(call)
        paths = candidates = entry.paths.get(entry.names.state(), [])
        if paths is None:
            return self._eagerly(*call.arguments())
        while candidates:
            path, *candidates = candidates
            if not path.fits():
                continue
            try:
                result = self._run(path, call, check)
            except GuardFailure as failure:
                counts["guard_failures"] += 1
                taken = path.decisions[: failure.number + 1]
                candidates = [p for p in candidates if p.decisions[: len(taken)] != taken]
                continue
            counts["cache_hits"] += 1
            if path is not paths[0]:  # the next call is likely to go the same way
                paths.sort(key=lambda other: other is not path)
            return result
        with collector_paused():
            return self._trace(entry, call, check)

    def _run(self, path: Path, call: Call, check: bool) -> Any:
        inputs, scope = call.tensors + path.captured, local.scope
        is_here = not path.is_on_device and not scope.device
        if path.assigned and path.would_miss_aliases(inputs):
            return self._eagerly(*call.arguments())
        if check and is_here:
            eagerly = functools.partial(self._eagerly, *call.arguments())
            return check_against_eager(self.__name__, path, inputs, eagerly)
        is_recorded = scope.tapes and any(tape.tracks(x) for tape in scope.tapes for x in inputs)
        if is_here and not is_recorded:
            return path.result(inputs, path.replay.run(inputs))
        must_wait = path.decisions and not is_here  # a device may answer a guard too late
        if must_wait or (is_recorded and not path.self_contained) or not path.graph.outputs:
            return self._eagerly(*call.arguments())
        path.as_op = path.as_op or CallOp(path, self.__name__, Function)
        return path.result(inputs, path.as_op.run(inputs))

    def _trace(self, entry: Entry, call: Call, check: bool) -> Any:
        cache, trace, before = self._cache, Trace(), entry.names.readings()
        counts["traces"] += 1
        try:
            path = Path(self.__wrapped__, call, trace)
        except Untraceable as reason:
            cache.give_up(entry, call, str(reason))
            return self._eagerly(*call.arguments())
        path.replay.turn = cache.updating
        if path.lost_change is not None:
            cache.warn_of_copy(argument_name(self.__wrapped__, path.lost_change))
        if path.shared:
            args, kwargs = call.arguments()
            call = take_apart(args, kwargs, cache.captured | {*map(id, path.shared)})

        entry.names.include(trace.bodies)
        after = entry.names.readings()
        changed = changes(before, after)
        changed.update({key: x for key, x in after.items() if any(map(trace.made, x.leaves))})
        if not cache.admits(entry, call, trace, changed):
            leaked = [x for reading in changed.values() for x in reading.leaves if trace.made(x)]
            return path.finish_eagerly(trace, call, leaked)

        trace.known.clear()
        try:
            return self._run(path, call, check)
        except GuardFailure:  # the compiled value rounds to the other side of a comparison
            return self._eagerly(*call.arguments())
        finally:
            cache.keep(entry, call, path)


class _Methods(dict[Function, Function]):
    """An instance's compiled methods. A copy of the instance starts without them."""

    def __init__(self, instance: object) -> None:
        self.instance = instance

    def __missing__(self, method: Function) -> Function:
        bound = types.MethodType(method.__wrapped__, self.instance)
        return self.setdefault(method, Function(bound, method._mode))

    def __reduce__(self) -> Any:
        return _Methods, (None,)


def function(f: Callable[..., Any]) -> Function:
    """Compiles a function of tensors, arrays and floats. It gives what `f` gives, only faster.

    The first call of each kind traces `f`, and later ones replay its ops natively, so Python's
    own side effects, such as `print`, happen only while it is traced.
    """
    mode = os.environ.get("TAPE_FUNCTION", "")
    if mode not in _MODES:
        raise ArgumentError(f"TAPE_FUNCTION is {mode!r}", "Set it to off or check, or unset it.")
    return Function(f, mode)
