"""`function`: finds the trace that fits a call, or makes a new one."""

import contextlib
import functools
import os
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, overload

from tape.autodiff.arguments import are_numpy, is_outermost, to_numpy, wants_numpy
from tape.compiler.graph import collector_paused
from tape.compiler.guards import GuardFailure
from tape.core.definition import replacements
from tape.core.errors import ArgumentError, RegistryError, TraceError
from tape.core.scope import local
from tape.core.sizes import Guard, Sizes
from tape.core.user_ops import claim
from tape.jit.cache import Entry, TraceCache, counts, tick
from tape.jit.calls import CallOp
from tape.jit.captures.search import Untraceable
from tape.jit.checking import check_against_eager
from tape.jit.containers import METHODS, is_record
from tape.jit.eager import run_eagerly
from tape.jit.generic import OpenTraces, signature
from tape.jit.inspection import Graph, describe
from tape.jit.keys import Call
from tape.jit.trace import Trace, objection
from tape.jit.tracer import Tracer
from tape.kernels.runtime.layout import Shape
from tape.ops.basic import aliases

_P = ParamSpec("_P")
_Q = ParamSpec("_Q")
_R = TypeVar("_R", covariant=True)
_MODES = ("", "off", "check")


class Function(Generic[_P, _R]):
    """A function that `tape.function` has compiled."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[_P, _R]

    def __init__(self, f: Callable[_P, _R], mode: str = "") -> None:
        if not callable(f):
            raise ArgumentError(f"tape.function needs a function, not {f!r}")
        self.__name__ = self.__qualname__ = type(f).__name__
        functools.update_wrapper(self, f, updated=())
        self._cache, self._mode = TraceCache(f, self.__name__), mode

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        cache = self._cache
        call = Call(args, kwargs, cache.captured)
        # The short way, for a call like the last of its kind. It is the whole cost of a small step.
        entry = cache.entries.get(call.key)
        if entry and entry.traces and local.scope.is_idle and not self._mode:
            trace = entry.traces[0]
            if trace.is_plain and cache.revision == len(replacements) and trace.fits():
                counts["cache_hits"] += 1
                entry.used, entry.misses, entry.is_unsettled = tick(), 0, False
                outputs = trace.replay.run(call.inputs + trace.captured)
                return trace.results.deliver(call, outputs, entry.wants_numpy)  # type: ignore[no-any-return]
        return cast(_R, self._call(call))

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Function[Concatenate[Any, _Q], _R]", instance: object, owner: type | None = None
    ) -> "Function[_Q, _R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        """As a method, it keeps each instance's traces on that instance."""
        if not isinstance(getattr(instance, "__dict__", None), dict):  # a class, or one with slots
            return self if instance is None else types.MethodType(self, instance)
        methods = vars(instance).get(METHODS)
        if methods is None or methods.instance is not instance:
            methods = vars(instance)[METHODS] = _Methods(instance)
        return methods[self]

    def __reduce__(self) -> str | tuple[object, ...]:
        is_global = getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self
        return self.__qualname__ if is_global else (function, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"<tape.function {self.__qualname__}>"

    def graph(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Graph:
        """The simplified graph for these arguments. No variable changes."""
        tracer = Tracer()
        try:
            trace = Trace(self.__wrapped__, Call(args, kwargs, ()), tracer)
        except Untraceable as reason:
            raise TraceError(f"{self.__name__} has no graph, because {reason}") from None
        finally:
            tracer.roll_back()
        return describe(trace.replay.executable)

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

    def _call(self, call: Call, is_renewed: bool = False) -> object:
        scope = local.scope
        # Inside another trace or a vmap, its ops simply join those around it.
        if scope.interpreter or scope.rules is not None or scope.on_exit or self._mode == "off":
            return run_eagerly(self.__wrapped__, call, wants_numpy((call.args, call.kwargs)))
        entry = self._cache.entry(call, lambda: are_numpy((call.args, call.kwargs)))
        candidates = known = entry.traces
        is_miss = True
        while candidates:
            trace, candidates = candidates[0], candidates[1:]
            if not trace.fits():
                continue
            try:
                result = self._replay(entry, trace, call)
            except GuardFailure as failure:
                counts["guard_failures"] += 1
                taken, is_miss = trace.decisions[: failure.number + 1], False
                candidates = tuple([x for x in candidates if x.decisions[: len(taken)] != taken])
                continue
            counts["cache_hits"] += 1
            entry.misses, entry.is_unsettled = 0, False
            if trace is not entry.traces[0]:  # the next call is likely to go the same way
                entry.traces = (trace, *[x for x in entry.traces if x is not trace])
            return result
        if not is_renewed and self._cache.renew(entry, call):
            return self._call(call, is_renewed=True)
        entry.misses += is_miss
        if not entry.is_worth_tracing():
            return self._eagerly(entry, call)
        with self._cache.updating:
            if {*entry.traces} <= {*known}:
                with collector_paused():
                    generic = self._cache.generic.get(signature(call))
                    if generic and (opened := generic.opened(call)):
                        return self._trace_open(entry, call, generic, *opened)
                    return self._trace(entry, call)
        return self._call(call)  # another thread has traced it meanwhile

    def _eagerly(self, entry: Entry, call: Call, with_arrays: bool = False) -> object:
        as_numpy = entry.wants_numpy and is_outermost()
        with self._cache.updating if entry.assigns else contextlib.nullcontext():
            if not with_arrays:
                return run_eagerly(self.__wrapped__, call, as_numpy)
            result = cast(Callable[..., object], self.__wrapped__)(*call.args, **call.kwargs)
        return to_numpy(result) if as_numpy else result

    def _replay(self, entry: Entry, trace: Trace, call: Call) -> object:
        inputs, scope = call.inputs + trace.captured, local.scope
        if trace.writes_to_shared_array(call):
            return self._eagerly(entry, call, with_arrays=True)
        is_here = not trace.is_on_device and not scope.device
        is_recorded = any(tape.tracks(x) for tape in scope.tapes for x in inputs)
        if (
            trace.writes_to_aliases(inputs)
            or (is_recorded and not trace.self_contained)
            or (is_recorded and scope.may_differentiate_twice() and trace.passes_magnitude(inputs))
            or (not is_here and trace.decisions)  # a device may answer a guard too late
            or (not trace.open_graph.outputs and (is_recorded or not is_here))
        ):
            return self._eagerly(entry, call)
        if self._mode == "check" and is_here:
            eagerly = functools.partial(self._eagerly, entry, call)
            op = self._as_op(trace) if is_recorded else None
            return check_against_eager(self.__name__, trace, call, eagerly, op)
        try:
            run = trace.replay.run if is_here and not is_recorded else self._as_op(trace).run
            outputs = run(inputs)
        except GuardFailure:
            raise
        except Exception:
            if not trace.catches and not trace.writes_arguments:
                raise
        else:
            for log, items in trace.logs:
                log.extend(items)  # type: ignore[attr-defined]
            return trace.results.deliver(call, outputs, entry.wants_numpy and is_outermost())
        return self._eagerly(entry, call)  # which may catch the error, or make writes before it

    def _as_op(self, trace: Trace) -> CallOp:
        if trace.as_op is None:
            trace.as_op = CallOp(trace, self.__name__, Function)
        return cast(CallOp, trace.as_op)

    def _trace_open(
        self, entry: Entry, call: Call, generic: OpenTraces, sizes: Sizes, shapes: list[Shape]
    ) -> object:
        """Traces with some sizes left open. If that fails, the usual trace raises or objects."""
        cache, tracer, guards = self._cache, Tracer(sizes), set[Guard]()
        tracer.observer.search.must_rewind = True
        try:
            with sizes.assumed(guards):
                trace = Trace(self.__wrapped__, call, tracer, shapes)
                shares = tracer.shared or {*map(id, trace.reached)} & {*map(id, call.containers)}
                is_good = not (objection(trace, tracer) or tracer.spoiled or shares)
        except (Exception, Untraceable):
            is_good = False
        if not is_good:
            with sizes.assumed(guards):
                tracer.roll_back()
            result = self._trace(entry, call)
            generic.give_up(shapes)
            return result
        counts["traces"] += 1
        trace.replay.turn, entry.assigns = cache.updating, bool(trace.assigned)
        tracer.known.clear()
        trace.undo_logs()
        instance = trace.resized(call, sizes)
        try:
            with sizes.assumed(guards):  # so that any size which a kernel holds is fixed
                return self._replay(entry, instance, call)
        except GuardFailure:
            return self._eagerly(entry, call)
        finally:
            generic.keep(trace, guards)
            cache.keep(entry, instance, call)

    def _trace(self, entry: Entry, call: Call) -> object:
        cache, tracer = self._cache, Tracer()
        counts["traces"] += 1
        has_aliases = any(x._aliases and aliases.has_aliases(x) for x in call.inputs)
        tracer.observer.search.must_rewind = has_aliases or bool(local.scope.tapes)
        try:
            trace = Trace(self.__wrapped__, call, tracer)
        except Untraceable as reason:
            tracer.roll_back()
            cache.give_up(entry, str(reason), reason.site)
            return self._eagerly(entry, call)
        except Exception:
            records = [type(x) for x in call.containers if is_record(type(x))]
            if any(map(aliases.was_written, tracer.proxies.values())) and not records:
                tracer.roll_back()  # so that the writes before the error reach the caller
                return self._eagerly(entry, call)
            if not records or not call.inputs:
                raise
            tracer.roll_back()  # perhaps it needs real arrays and floats in its records
            return self._with_whole(records, call)
        for kind in tracer.observer.tested_types.intersection(map(type, call.sources)):
            advice = "Inside it such an argument is a tensor, so test for tape.Tensor too"
            cache.warn("types", f"{self.__name__} may test for the type {kind.__name__}. {advice}")
        reached = {*map(id, trace.reached)}
        if shared := [x for x in call.containers if id(x) in reached]:
            tracer.roll_back()
            return self._with_whole([*shared], call)

        trace.replay.turn, entry.assigns = cache.updating, bool(trace.assigned)
        problem = objection(trace, tracer)
        was_unsettled, entry.is_unsettled = entry.is_unsettled, bool(problem and not tracer.spoiled)
        if problem or tracer.spoiled:
            try:
                return self._finish(entry, trace, tracer, call)
            finally:
                if problem and (problem.is_lasting or (was_unsettled and entry.is_unsettled)):
                    cache.give_up(entry, problem.reason, problem.site)
                elif tracer.spoiled:
                    cache.count_trace(entry, tracer.spoiled)

        tracer.known.clear()
        trace.undo_logs()
        if tracer.shared:  # which makes these arguments part of the key
            known = cache.captured | reached
            entry = cache.entry(Call(call.args, call.kwargs, known), lambda: entry.wants_numpy)
        try:
            return self._replay(entry, trace, call)
        except GuardFailure:  # the compiled value rounds to the other side of a comparison
            return self._eagerly(entry, call)
        finally:
            cache.keep(entry, trace, call)

    def _finish(self, entry: Entry, trace: Trace, tracer: Tracer, call: Call) -> object:
        """Completes a call whose trace is good for no other."""
        shares_array = trace.writes_to_shared_array(call)
        needs_python = local.scope.tapes and not trace.self_contained and not tracer.spoiled
        if shares_array or needs_python or trace.writes_to_aliases(call.inputs + trace.captured):
            tracer.roll_back()
            return self._eagerly(entry, call, with_arrays=shares_array)
        return trace.finish_eagerly(tracer, call, entry.wants_numpy and is_outermost())

    def _with_whole(self, things: Iterable[object], call: Call) -> object:
        self._cache.keep_whole(things)
        return self._call(Call(call.args, call.kwargs, self._cache.captured))


class _Methods(dict[Function[..., object], Function[..., object]]):
    """An instance's compiled methods. A copy of the instance starts without them."""

    def __init__(self, instance: object) -> None:
        self.instance = instance

    def __missing__(self, method: Function[..., object]) -> Function[..., object]:
        bound = types.MethodType(method.__wrapped__, self.instance)
        return self.setdefault(method, Function(bound, method._mode))

    def __reduce__(self) -> tuple[object, ...]:
        return _Methods, (None,)


def function(f: Callable[_P, _R]) -> Function[_P, _R]:
    """Compiles a function of tensors, arrays and floats. It does what `f` does, only faster.

    The first call of each kind traces `f`, and later ones replay its ops natively, so `print`
    happens only while it is traced.
    """
    mode = os.environ.get("TAPE_FUNCTION", "")
    if mode not in _MODES:
        raise ArgumentError(f"TAPE_FUNCTION is {mode!r}", "Set it to off or check, or unset it.")
    return Function(f, mode)
