"""Derivatives of a solution, from the equations that it solves and not from how it was found."""

import functools
from collections.abc import Callable

import numpy as np

from tape.autodiff import sweeps
from tape.autodiff.forward import jvp
from tape.autodiff.reverse import Recording, vjp
from tape.autodiff.sparse.jacobian import sparse_block
from tape.compiler.composite import Composite
from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.errors import ConversionError, GradientError, LinAlgError, ShapeError
from tape.core.execute import apply
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.gradients.transpose import TANGENTS, Tangents
from tape.gradients.walk import upstream
from tape.kernels.runtime.layout import DType
from tape.ops.basic.casts import COPY, asarray, astype, imag, real, stop_gradient
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import reshape, stack
from tape.ops.indexing.checks import require
from tape.ops.linalg.solvers import slogdet, solve
from tape.ops.sparse import systems
from tape.ops.sparse.patterns import Pattern
from tape.scipy._solving.closures import Function, Pure, followed, is_watched, may_vary
from tape.scipy._solving.deferred import varying

SPARSE_FROM = 100  # unknowns
# How far from a root, for its size, a result may be. A solver may claim success at a jump or kink,
# and may report failure where it has merely run out of digits.
_NEAR_IF_SOLVED, _NEAR_IF_FAILED = 0.05, 1e-6

Factoring = Callable[[str, Pattern, DType], systems.System]


class _PassThrough(Composite):
    """Gives its first input. The others matter only to its rule."""

    def __init__(self, name: str) -> None:
        def infer(x: Tensor, *_: Tensor) -> TensorSpec:
            return TensorSpec(x.shape, x.dtype)

        super().__init__(name, infer, lambda x, *_: apply(COPY, x), register=False)

    def _host_plan(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Plan:
        return Plan(self, attrs, inputs, outputs, lambda x, *_: np.array(x, order="C"))


class _Proviso(_PassThrough):
    def __init__(self, problem: str, advice: str) -> None:
        super().__init__("Proviso")
        self.message = problem, advice


class _Root(_PassThrough):
    def __init__(
        self, name: str, residual: Pure, factoring: Factoring | None, is_checked: bool
    ) -> None:
        super().__init__(name)
        self.residual, self.factoring, self.is_checked = residual, factoring, is_checked


_proviso: Callable[[str, str], OpDef] = functools.lru_cache(maxsize=64)(_Proviso)


def provided(holds: Tensor | bool, x: Tensor, problem: str, advice: str = "") -> Tensor:
    """The same value, of which any derivative raises the problem unless a condition holds."""
    if not isinstance(holds, Tensor) and holds:
        return x
    return apply(_proviso(problem, advice), x, asarray(holds))


@built_in(_Proviso, slice(1, None), fuse=False)
def _proviso_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    proviso = op._plan.op
    assert isinstance(proviso, _Proviso)
    require(op.inputs[1], *proviso.message, error=GradientError)
    return grad, None


def at_root(
    name: str,
    residual: Callable[[Tensor], Tensor],
    x: Tensor,
    success: Tensor | bool | None = None,
    factoring: Factoring | None = None,
) -> Tensor:
    """`x`, at which the residual is zero, as a function of all that the residual closes over.

    Given the solver's `success`, a derivative first checks that `x` is near enough to a root.
    `factoring` is another way to solve with the residual's Jacobian, which is then sparse.
    """
    if x.dtype.kind == "c":
        parts = at_root(name, lambda z: _parts(residual(_whole(z))), _parts(x), success, factoring)
        return _whole(parts)

    def flat(z: Tensor) -> list[Tensor]:
        result = reshape(residual(reshape(z, x.shape)), -1)
        if result.size != x.size:
            raise ShapeError(f"{name} has {result.size} equations for {x.size} unknowns")
        return [result]

    start = stop_gradient(reshape(x, -1))
    if not x.size or not is_watched() or not may_vary(*flat(start.copy())):
        return x
    try:
        function, captured = followed(flat, start)
    except ConversionError as error:
        error.add_note(f"{name} needs its function's derivatives by the unknowns too")
        raise
    root = _Root(name, function, factoring, is_checked=success is not None)
    return reshape(
        apply(root, start, *captured, asarray(False if success is None else success)), x.shape
    )


def _parts(z: Tensor) -> Tensor:
    return stack([real(z), imag(z)], -1)


def _whole(parts: Tensor) -> Tensor:
    return parts[..., 0] + 1j * parts[..., 1]


@built_in(_Root, "all", fuse=False)
def _root_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The implicit function theorem: if r(x, p) = 0, then dx = -(dr/dx)^-1 (dr/dp) dp."""
    at, places = _Linearized(op), [*filter(op.needs_gradient, range(1, len(op.inputs)))]
    (residual,), pull_back = vjp(at.by(places), *[at.inputs[place] for place in places])
    found = pull_back([astype(-at.solve(grad, transposed=True), residual.dtype, copy=False)])
    return [*map(dict(zip(places, found)).get, range(len(op.inputs)))]


@TANGENTS.register(_Root)
def _root_tangents(op: ForwardOp, tangents: Tangents) -> Tangents:
    at, given = _Linearized(op), {i: x for i, x in enumerate(tangents) if x is not None}
    _, (change,) = jvp(at.by([*given]), [at.inputs[place] for place in given], [*given.values()])
    return [-at.solve(change)]


class _Linearized:
    """The equations near a solution. It raises if there is none, or if it has no derivative."""

    def __init__(self, op: ForwardOp) -> None:
        root, (_, *captured, success), (x,) = op._plan.op, op.inputs, op.outputs
        assert isinstance(root, _Root)
        self.inputs, self._residual = [x, *captured], root.residual
        failure = f"{root.name} found no solution, so there is no gradient"
        recording = Recording(root.residual, self.inputs, {}, 0, has_aux=False)
        (residual,), (source,) = recording.result, recording.sources
        records, _ = upstream(recording.recorder.records, [residual._id])
        self._system: systems.System | None = None
        if root.factoring or x.size >= SPARSE_FROM:
            matrix = sparse_block(records, residual, source).tocsc()
            factoring = root.factoring or systems.Factored
            self._system, self._jacobian = (
                factoring(root.name, matrix._pattern, x.dtype),
                matrix.data,
            )
        else:
            ((self._jacobian,),) = sweeps.blocks(records, [residual], [source])
            is_regular = slogdet(stop_gradient(self._jacobian)).sign != 0
            require(is_regular | success, failure, error=GradientError)
            problem = f"the solution of {root.name} has no derivative: the Jacobian is singular"
            require(is_regular, problem, error=LinAlgError)
        if root.is_checked:
            distance, size = abs(self.solve(residual)).max(), abs(x).max()  # by Newton's method
            near = where(success, _NEAR_IF_SOLVED * (size + 1), _NEAR_IF_FAILED * (size + 1e-3))
            advice = "Check its result, or try another tolerance or start."
            require(distance <= near, failure, advice, GradientError)

    def solve(self, b: Tensor, transposed: bool = False) -> Tensor:
        """With the Jacobian of the residual for the solution."""
        if self._system:
            return systems.solve(self._system, [self._jacobian], b, transposed, True)[0]
        return solve(self._jacobian.T if transposed else self._jacobian, b)

    def by(self, places: list[int]) -> Function:
        """The residual as a function of some of the inputs."""
        return varying(self._residual, self.inputs, places)
