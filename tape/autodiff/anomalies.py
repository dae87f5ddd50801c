"""`detect_anomaly`: notes every array that is not finite, and objects when one matters."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tape.autodiff.blame import Origin, anomaly_error, is_finite
from tape.core.definition import Plan
from tape.core.location import current_site, locate, warn
from tape.core.recording import Record, label, next_id
from tape.core.scope import local, monitored
from tape.core.tensor import Tensor
from tape.gradients.registry import override_gradients
from tape.kernels.runtime.layout import Array, Kind
from tape.ops.basic.elementwise import ABS, CHAIN, HYPOT
from tape.ops.math.moments import NORM


@dataclasses.dataclass
class AnomalyReport:
    """What `detect_anomaly` saw that is no error."""

    conventions: list[str] = dataclasses.field(default_factory=list)
    """The ops, with their lines, whose derivative was chosen and not computed: where zero met
    infinity in the chain rule, or a magnitude was at its corner."""


@contextlib.contextmanager
def detect_anomaly() -> Iterator[AnomalyReport]:
    """Raises `AnomalyError` if a NaN or an infinity reaches a result, a gradient or a variable in
    the block. The error names the op that made it, its line and its inputs.

    Compiled functions run eagerly meanwhile.
    """
    if tracer := local.scope.tracer:
        tracer.abandon("it uses detect_anomaly")
    if isinstance(local.monitor, _Detector):
        yield local.monitor.report
        return
    detector = _Detector()
    with (
        override_gradients({}),
        monitored(detector),
    ):  # no rule is compiled, and records keep every value
        yield detector.report
    detector.finish()


class _Detector:
    def __init__(self) -> None:
        # By the id of the array, which outlives any one handle to it.
        self.origins: dict[int, tuple[weakref.ref[Array], Origin]] = {}
        self.unused: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.rule_of: Record | None = None
        self.report = AnomalyReport()

    def observe(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        floats = {i: x for i, x in enumerate(outputs) if x.dtype.kind in "fc"}
        if any(x._layout.device for x in floats.values()):
            warn("detect_anomaly does not look at values on a device. Run this block on the CPU")
        if not floats or not all(isinstance(x._data, np.ndarray) for x in (*inputs, *outputs)):
            return  # an interpreter's ops are seen when it runs them on arrays
        if self.rule_of and _is_convention(plan, self.rule_of, [x._data for x in inputs]):
            line = f"{label(self.rule_of)} ({locate(self.rule_of[3])})"
            self.report.conventions = [*dict.fromkeys([*self.report.conventions, line])]
        for x in inputs:
            self.unused.pop(id(x._data), None)
        for index, x in floats.items():
            if not is_finite(x._data):
                self._note(x, plan, index, inputs)
                if not self.rule_of:
                    self.unused[id(x._data)] = x

    def run_rule(
        self, record: Record, grads: Sequence[Tensor], run: Callable[[], list[Any]]
    ) -> list[Any]:
        outer, self.rule_of = self.rule_of, record
        try:
            results = run()
            for x in results:
                if isinstance(x, Tensor) and _is_bad(x):
                    self._note(x, None, 0, [*filter(_is_bad, grads)])
            return results
        finally:
            self.rule_of = outer

    def arrive(self, tensor: Tensor, role: str, differentiated: bool = False) -> None:
        scope = local.scope
        if self.rule_of or scope.on_exit:
            return  # it is on its way elsewhere
        if differentiated:
            if any(scope.all_tapes()):
                return
            self.unused.clear()  # the results are now known, so the rest were none
        self._check(tensor, role, strict=differentiated)

    def finish(self) -> None:
        """The block's results are the tensors that are still there, and that no op has used."""
        for tensor in [*self.unused.values()]:
            self._check(tensor, "the result", strict=False)

    def _check(self, tensor: Tensor, role: str, strict: bool) -> None:
        if id(tensor._data) in self.origins:
            origin = self.origins[id(tensor._data)][1]
            if error := anomaly_error(tensor._data, origin, role, strict):
                self.unused.clear()
                raise error

    def _note(self, x: Tensor, plan: Plan | None, output: int, inputs: Sequence[Tensor]) -> None:
        origins, key = self.origins, id(x._data)
        if key in origins:  # it was only passed through
            return
        parents = [origins.get(id(y._data), (None, None))[1] for y in inputs]
        # Copies of what may change, and of the array itself, which its origin must not keep alive.
        arrays = [
            y._data.copy() if y._layout.kind is Kind.BORROWED or y._data is x._data else y._data
            for y in inputs
        ]
        origin = Origin(plan, output, arrays, parents, current_site(), self.rule_of, next_id())
        origins[key] = weakref.ref(x._data, lambda _: origins.pop(key)), origin


def _is_convention(plan: Plan, rule_of: Record, arrays: list[Array]) -> bool:
    if plan.op is not CHAIN:
        return False
    template, _, values, _ = rule_of
    if template.plan.op in (ABS, HYPOT, NORM) and not np.all(values[-1]):
        return True
    a, b = arrays
    return bool(np.any(((a == 0) & np.isinf(b)) | (np.isinf(a) & (b == 0))))


def _is_bad(x: Tensor | None) -> bool:
    return x is not None and isinstance(x._data, np.ndarray) and not is_finite(x._data)
