"""`jacobian` and `hessian`."""

import functools
from collections.abc import Callable
from typing import Any

from tape.autodiff import sweeps
from tape.autodiff.arguments import differentiable, is_outermost, to_numpy, wants_numpy
from tape.autodiff.reverse import Argnums, Recording
from tape.autodiff.sparse.jacobian import sparse_block
from tape.gradients.walk import upstream


def jacobian(
    f: Callable[..., object], argnums: Argnums = 0, has_aux: bool = False, sparse: bool = False
) -> Callable[..., Any]:
    """A function that gives the derivative of each element of `f(*args)` for each element of the
    chosen arguments. It is shaped, and nested, as the result and then as the arguments.

    With `has_aux`, `f` returns `(result, aux)`, and this gives `(jacobian, aux)`.
    With `sparse`, each part is a CSR array, with a row for each element of the result: SciPy's,
    or within another transform or a tape that of `tape.scipy.sparse`.
    """
    f = differentiable("jacobian", f)

    @functools.wraps(f, updated=())
    def differentiated(*args: object, **kwargs: object) -> Any:
        recording = Recording(f, args, kwargs, argnums, has_aux)
        targets, structure = sweeps.as_targets("result", recording.result, recording.sources)
        ids = {x._id for x in targets}
        recording.refuse_cut_paths(ids)
        records, _ = upstream(recording.recorder.records, ids)
        rows: list[list[Any]]
        if sparse:
            rows = [[sparse_block(records, y, x) for x in recording.sources] for y in targets]
            rows = to_numpy(rows) if is_outermost() else rows
        else:
            rows = sweeps.blocks(records, targets, recording.sources)
        result = structure.unflatten(map(recording.arrange, rows))
        results = (result, recording.aux) if has_aux else result
        return to_numpy(results) if wants_numpy((args, kwargs)) else results

    return differentiated


def hessian(
    f: Callable[..., object], argnums: Argnums = 0, has_aux: bool = False, sparse: bool = False
) -> Callable[..., Any]:
    """A function that gives the second derivatives of `f(*args)`: the Jacobian of its Jacobian."""
    f = differentiable("hessian", f)
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux, sparse)
