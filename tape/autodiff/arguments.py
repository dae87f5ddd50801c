"""What goes into a transform and what comes out: nested arrays, floats and tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.adjoint.dispatcher import is_numbas, njit
from tape.autodiff.causes import DIFFERENTIATED
from tape.core import trees
from tape.core.errors import ArgumentError, ConversionError, DTypeError, ShapeError
from tape.core.location import current_site
from tape.core.recording import CARRY_GRADIENTS, Cut, next_id
from tape.core.scope import local
from tape.core.spec import shapes_differ
from tape.core.tensor import Tensor, from_array, snapshot, wrap
from tape.gradients.sums import Pending, accumulate, densify
from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.ops.basic.casts import asarray, astype, identity
from tape.ops.basic.creation import ones_like, zeros
from tape.ops.basic.transfers import seed_to


def require_differentiable(x: Tensor, root: str, structure: trees.Structure, index: int) -> None:
    if x._layout.dtype.kind not in "fc":
        problem = f"{trees.leaf_name(root, structure, index)} has the dtype {x.dtype}"
        if is_bfloat16(x.dtype):
            raise DTypeError(f"{problem}, which is for frozen values", "Convert it to float32.")
        advice = "Convert it to floats, and write 1.0 for 1."
        raise DTypeError(f"{problem}, and an integer or a bool has no gradient", advice)


def differentiable(transform: str, f: Callable[..., object]) -> Callable[..., Any]:
    """The function that a transform is given, in a form that takes tensors."""
    if not callable(f):
        raise ArgumentError(f"{transform} needs a function, not a {type(f).__name__}")
    return njit(f) if is_numbas(f) else f


def as_leaf(leaf: object, root: str, structure: trees.Structure, index: int) -> Tensor:
    """A leaf as a tensor, or an error that names it."""
    try:
        return asarray(leaf)
    except DTypeError as error:
        raise DTypeError(f"{trees.leaf_name(root, structure, index)}: {error.args[0]}") from None


def _as_numbers(leaf: object, root: str, structure: trees.Structure, index: int) -> Tensor:
    x = as_leaf(leaf, root, structure, index)
    if x._layout.dtype.kind == "T":
        raise DTypeError(f"{trees.leaf_name(root, structure, index)} holds strings, not numbers")
    return x


def as_results(root: str, tree: object) -> tuple[list[Tensor], trees.Structure]:
    """A handle of its own for each leaf that a function returned."""
    leaves, structure = trees.flatten(tree)
    return [snapshot(as_leaf(x, root, structure, i)) for i, x in enumerate(leaves)], structure


def as_sources(root: str, tree: object) -> tuple[list[Tensor], trees.Structure]:
    """A new tensor for each leaf, so that no other use of the same value is mistaken for it."""
    leaves, structure = trees.flatten(tree)
    return new_sources(root, leaves, structure), structure


def new_sources(root: str, leaves: Sequence[object], structure: trees.Structure) -> list[Tensor]:
    observed = not is_outermost()
    sources = []
    for index, leaf in enumerate(leaves):
        x = leaf if type(leaf) is Tensor else as_leaf(leaf, root, structure, index)
        require_differentiable(x, root, structure, index)
        sources.append(identity(x) if observed else wrap(x._data, x._layout))
    return sources


def matching(
    root: str,
    tree: Any,
    like: Sequence[Tensor],
    structure: trees.Structure,
    whole: type | None = None,
) -> list[Any]:
    """The leaves of a tree of tangents or cotangents, each as its like is, or None.

    One of the class `whole`, which has a shape and a dtype, is checked and left as it is.
    """
    try:
        leaves = structure.flatten_up_to(tree)
    except ValueError:
        leaves, given = trees.flatten_down_to(whole, tree)
        if given.num_leaves != len(like) or given.paths() != structure.paths():  # [a] is (a,)
            actual, expected = trees.outline(given), trees.outline(structure)
            raise ArgumentError(f"{root} has the structure {actual}, not {expected}") from None
    results: list[Any] = [
        leaf if leaf is None or type(leaf) is whole else _as_numbers(leaf, root, structure, index)
        for index, leaf in enumerate(leaves)
    ]
    for index, (result, x) in enumerate(zip(results, like)):
        if result is not None and shapes_differ(result.shape, x.shape):
            name = trees.leaf_name(root, structure, index)
            raise ShapeError(f"{name} has the shape {result.shape}, not {x.shape}")
        if result is not None and result.dtype.kind == "c" != x.dtype.kind:
            name = trees.leaf_name(root, structure, index)
            raise DTypeError(f"{name} is complex, but stands for a value of {x.dtype}")
    pairs = zip(results, like)
    return [astype(r, x.dtype, copy=False) if isinstance(r, Tensor) else r for r, x in pairs]


def cotangents(
    root: str, targets: object, weights: object, sources: Sequence[Tensor] = ()
) -> Pending:
    """The gradients from which a walk starts: ones, wherever there is no weight."""
    leaves, structure = trees.flatten(targets)
    tensors = [_as_numbers(x, "target", structure, index) for index, x in enumerate(leaves)]
    given = [None] * len(leaves) if weights is None else matching(root, weights, tensors, structure)
    seeds: Pending = {}
    for x, weight in zip(tensors, given):
        if x.dtype.kind in CARRY_GRADIENTS:
            announce(x, "the result")
            start = seed(x, sources) if weight is None else seed_to(weight, x, sources)
            accumulate(seeds, x._id, x._layout, start)
    return seeds


def seed(target: Tensor, sources: Sequence[Tensor]) -> Tensor:
    one = ones_like(target) if target._layout.shape else from_array(np.array(1, target.dtype))
    return seed_to(one, target, sources) if target._layout.device else one


def gradient_or_zeros(found: Pending, source: Tensor) -> Tensor:
    """A handle of its own, since two sources may be sent the same gradient."""
    grad = found.get(source._id)
    grad = zeros(source.shape, source.dtype) if grad is None else snapshot(densify(grad))
    return announce(grad, "a gradient")


def unwrapped(results: object) -> Any:
    """Converts the leaves that are another library's arrays. Call it while the tape is recording,
    so that a tensor inside one, as xarray and pint hold them, cannot lose its gradient."""
    if isinstance(results, Tensor):
        return results
    wrappers = [x for x in trees.each_leaf(results) if is_array(x) and type(x) is not np.ndarray]
    try:
        return arrays_as_tensors(results) if wrappers else results
    except ConversionError:
        problem = f"the result is a tensor inside a {type(wrappers[0]).__name__}"
        advice = "Return the tensor itself: .data in xarray, and .magnitude in pint."
        raise ConversionError(f"{problem}, where it would lose its gradient", advice) from None


def raise_hidden_cause(error: BaseException | None) -> None:
    """NumPy reports a refused `array[0] = tensor` as "setting an array element with a sequence",
    and some of SciPy's solvers report a refused conversion as a `SystemError`."""
    cause = error
    while cause and type(cause) in (ValueError, SystemError):
        cause = cause.__cause__
    if not error or cause is error or not isinstance(cause, ConversionError):
        return
    if str(error).startswith("setting an array element") and not cause._is_in_library:
        cure = "Make the array a tensor first, with tape.asarray(array) or tape.zeros."
        cause.args = "a recorded tensor would lose its gradient as an element of an ndarray", cure
    raise cause.with_traceback(error.__traceback__) from None


def announce(x: Tensor, role: str) -> Tensor:
    """Tells `detect_anomaly` of a value that is differentiated, or is a derivative. The tapes
    around note the former, since a path that leads there need not go on to the derivative."""
    for tape in local.scope.tapes if role == "the result" else ():
        if x._id in tape.tracked:
            tape.cuts.append(Cut(x._id, DIFFERENTIATED, current_site(), next_id(), is_op=True))
    if local.monitor:
        local.monitor.arrive(x, role, differentiated=True)
    return x


def is_outermost() -> bool:
    """Whether no tape or transform is following this thread's ops."""
    scope = local.scope
    return not scope.tapes and not scope.interpreter


def wants_numpy(arguments: object) -> bool:
    """Whether a transform's results go back to plain NumPy code, which gave it these arguments."""
    return is_outermost() and are_numpy(arguments)


def are_numpy(arguments: object) -> bool:
    """Whether there are arrays or floats among them, and no tensor."""
    found = False
    for leaf in trees.each_leaf(arguments):
        if isinstance(leaf, Tensor):
            return False
        found = found or isinstance(leaf, float | complex) or hasattr(leaf, "__array__")
    return found


def is_array(leaf: object) -> bool:
    """Whether this is a NumPy array or scalar, or converts as one does."""
    return hasattr(type(leaf), "__array__") and not isinstance(leaf, Tensor | str | bytes)


def arrays_as_tensors(tree: object) -> Any:
    """A tree without arrays is the same object, which a function may so change."""
    if not any(map(is_array, trees.flatten(tree)[0])):
        return tree
    return trees.map_leaves(lambda x: asarray(x) if is_array(x) else x, tree)


def to_numpy(results: object) -> Any:
    return trees.map_leaves(lambda x: x.numpy() if isinstance(x, Tensor) else x, results)
