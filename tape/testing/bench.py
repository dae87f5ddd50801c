"""Where a function is checked: in double precision, and with its variables put back afterwards."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from tape.core.definition import Plan
from tape.core.execute import apply_all
from tape.core.recording import Recorder
from tape.core.scope import Scope, entered, local, monitored
from tape.core.tensor import Tensor, Variable, from_array
from tape.kernels.runtime.layout import Array, DType, Kind, Layout, layout_of
from tape.ops.basic.casts import astype

_DOUBLE = np.dtype(float)


class Bench(Recorder):
    """An interpreter that widens every float, if it `promotes`, and a tape that records nothing
    but is told of assignments."""

    def __init__(self, promotes: bool) -> None:
        super().__init__(watch_variables=False)
        self.promotes = promotes
        self.precision: DType = _DOUBLE  # the narrowest in which anything was computed
        self.assigned: set[int] = set()
        self.evaluations = 0
        self._rules = local.scope.rules
        self._saved: dict[Variable, tuple[Array, Layout]] = {}

    @property
    def eps(self) -> float:
        return float(np.finfo(self.precision).eps)

    @property
    def tolerance(self) -> float:
        """The relative error that is forgiven."""
        return 1e-6 if self.precision == _DOUBLE else 1e-3

    @contextlib.contextmanager
    def running(self, keep_values: bool = False) -> Iterator[None]:
        """One evaluation, hidden from the caller's tapes."""
        rules = (self._rules or {}) if keep_values else self._rules
        try:
            with entered(Scope((self,)).inside(self).replace(rules=rules)), monitored(None):
                yield
        finally:
            for variable, saved in self._saved.items():
                variable._data, variable._layout = saved
            self._saved.clear()

    def dtype(self, dtype: DType) -> DType:
        """The dtype that stands for another here."""
        return np.promote_types(dtype, _DOUBLE) if self.promotes and dtype.kind in "fc" else dtype

    def lend(self, variable: Variable, value: Array) -> None:
        """Gives a variable a value until the evaluation ends."""
        self._saved.setdefault(variable, (variable._data, variable._layout))
        variable._data, variable._layout = value, layout_of(value)

    def note_assignment(self, variable: Variable, value: Tensor) -> None:
        self.assigned.add(variable._id)
        self.lend(variable, variable._data.astype(self.dtype(variable.dtype), copy=False))

    def execute(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        inputs, attrs = [*map(self._widened, inputs)], plan.attrs
        if plan.op.cacheable and attrs.get("dtype") is not None:
            attrs = {**attrs, "dtype": self.dtype(np.dtype(attrs["dtype"]))}
        outputs = apply_all(plan.op, inputs, attrs)
        if inputs:  # a narrow constant is exact, whatever it is
            for x in outputs:
                self._note_precision(x.dtype)
        return [*map(self._widened, outputs)]

    def _note_precision(self, dtype: DType) -> None:
        if dtype.kind in "fc" and np.finfo(dtype).eps > self.eps:
            self.precision = np.finfo(dtype).dtype

    def _widened(self, x: Tensor) -> Tensor:
        dtype = self.dtype(x.dtype)
        return x if dtype == x.dtype or x._layout.kind is Kind.WEAK else astype(x, dtype)

    def tensor(self, value: object, dtype: DType) -> Tensor:
        return from_array(np.asarray(value, self.dtype(dtype), order="C"))
