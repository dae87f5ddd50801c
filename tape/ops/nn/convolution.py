"""The convolution and its two transposes, which are each other's derivatives.

An image `x`, a kernel `w` and the features `y` meet in one sum, of x[window] * w * y. Each op
takes two of them, and gives that sum's derivative by the third. `size` is the spatial size of the
result, where the inputs leave it open.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.definition import Attrs, OpDef
from tape.core.errors import ShapeError
from tape.core.execute import apply
from tape.core.recording import Flags
from tape.core.spec import TensorSpec, promoted, shapes_differ
from tape.core.tensor import Tensor
from tape.kernels.plan import convolution
from tape.kernels.plan.windows import Slide
from tape.kernels.runtime.layout import Array, Layout, Shape, layout_of
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.batching import BATCHING, Tensors, all_mapped, batch_size, looping
from tape.ops.basic.shapes import moveaxis
from tape.ops.nn.windows import (
    Padding,
    Sizes,
    WindowOp,
    check_ranks,
    down_and_across,
    each_tap,
    in_two_dimensions,
    joined_batches,
    per_axis,
    slides_of,
    window_counts,
)

_LAYOUT = "A kernel is (*window, input channels of a group, output channels)."


def _slides(name: str, x: Shape, w: Shape, attrs: Attrs) -> list[Slide]:
    return slides_of(name, x[1:-1], w[:-2], attrs["stride"], attrs["padding"], attrs["dilation"])


def _features(name: str, x: Shape, w: Shape, groups: int, **attrs: object) -> Shape:
    """The shape of `y`, if the others agree."""
    if x[-1] != w[-2] * groups:
        each = f" in each of {groups} groups" if groups > 1 else ""
        problem = f"the input has {x[-1]} channels, and the kernel {w} takes {w[-2]}{each}"
        seems_first = x[1] == w[-2] * groups
        advice = (
            "If the input has its channels first, give a data_format." if seems_first else _LAYOUT
        )
        raise ShapeError(f"{name} cannot match channels: {problem}", advice)
    _per_group(name, w[-1], groups)
    return (x[0], *window_counts(name, x[1:-1], _slides(name, x, w, attrs)), w[-1])


def _per_group(name: str, channels: int, groups: int) -> int:
    if channels % groups != 0:
        raise ShapeError(f"{name} cannot divide {channels} channels into {groups} groups")
    return channels // groups


def _check_features(name: str, given: Shape, expected: Shape) -> None:
    for what, axes in ("batches", slice(1)), ("sizes", slice(1, -1)), ("channels", slice(-1, None)):
        if shapes_differ(given[axes], expected[axes]):
            problem = f"the convolution gives {expected[axes]}, not {given[axes]}"
            raise ShapeError(f"{name} cannot match {what}: {problem}")


def _convolved(
    x: Layout,
    w: Layout,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> TensorSpec:
    check_ranks("Conv", x.shape, w.shape)
    (groups,) = per_axis("Conv", "groups", groups, 1)
    attrs = {"stride": stride, "padding": padding, "dilation": dilation}
    return TensorSpec(_features("Conv", x.shape, w.shape, groups, **attrs), promoted(x, w))


def _image(
    y: Layout,
    w: Layout,
    *,
    size: Shape,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> TensorSpec:
    check_ranks(name := "ConvTranspose", y.shape, w.shape)
    (groups,) = per_axis(name, "groups", groups, 1)
    x = (y.shape[0], *per_axis(name, "size", size, y.ndim - 2, lowest=0), w.shape[-2] * groups)
    attrs = {"stride": stride, "padding": padding, "dilation": dilation}
    _check_features(name, y.shape, _features(name, x, w.shape, groups, **attrs))
    return TensorSpec(x, promoted(y, w))


def _kernel(
    x: Layout,
    y: Layout,
    *,
    size: Shape,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> TensorSpec:
    check_ranks(name := "ConvKernel", x.shape, y.shape)
    (groups,) = per_axis(name, "groups", groups, 1)
    taps = per_axis(name, "size", size, x.ndim - 2)
    w = (*taps, _per_group(name, x.shape[-1], groups), y.shape[-1])
    attrs = {"stride": stride, "padding": padding, "dilation": dilation}
    _check_features(name, y.shape, _features(name, x.shape, w, groups, **attrs))
    return TensorSpec(w, promoted(x, y))


class _Convolution(WindowOp):
    """`roles` names the two inputs and the output, such as "xwy"."""

    def __init__(
        self, name: str, roles: str, infer: Callable[..., TensorSpec], plan: Callable[..., None]
    ) -> None:
        super().__init__(name, infer, self._with_einsum, functools.partial(self._lower, plan))
        self.roles = roles

    def _with_einsum(self, a: Array, b: Array, **attrs: Any) -> Array:
        spec, groups = self.infer(layout_of(a), layout_of(b), **attrs), attrs["groups"]
        assert isinstance(spec, TensorSpec)
        result = np.zeros(spec.shape, np.float32 if spec.dtype == np.float16 else spec.dtype)
        arrays = dict(zip(self.roles, (a, b, result)))
        x, w, y = (arrays[role] for role in "xwy")
        slides = _slides(self.name, x.shape, w.shape, attrs)
        x, w, y = (z.reshape(*z.shape[:-1], groups, z.shape[-1] // groups) for z in (x, w, y))
        pixel = "bij"[: a.ndim - 1]
        axes = {"x": f"{pixel}gc", "w": "cgo", "y": f"{pixel}go"}
        formula = "{},{}->{}".format(*map(axes.get, self.roles))
        for tap, pixels, windows in each_tap(x.shape[1:-2], slides):
            *factors, total = map(
                {"x": x[pixels], "w": w[tap], "y": y[windows]}.__getitem__, self.roles
            )
            total += np.einsum(formula, *factors, dtype=result.dtype)
        return result

    def _lower(
        self, plan: Callable[..., None], program: Program, *refs: Ref, **attrs: object
    ) -> None:
        shapes = {role: ref.layout.shape for role, ref in zip(self.roles, refs)}
        slides = down_and_across(_slides(self.name, shapes["x"], shapes["w"], attrs))
        images = [in_two_dimensions(x, int(role != "w")) for role, x in zip(self.roles, refs)]
        plan(program, *images, slides, attrs["groups"])


@BATCHING.register(_Convolution)
def _batch(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    """Examples that share a kernel are more images, and any others are more groups."""
    assert isinstance(op, _Convolution)
    size, (a, b) = batch_size(inputs, mapped), inputs
    if op.roles[1] == "w" and not mapped[1]:
        result = apply(op, joined_batches(a), b, **attrs)
        return [result.reshape(*a.shape[:2], *result.shape[1:])]
    if not size:
        return looping(op, inputs, mapped, attrs)
    attrs = {**attrs, "groups": size * attrs["groups"]}
    result = apply(op, *map(_side_by_side, all_mapped(inputs, mapped)), **attrs)
    return [moveaxis(result.reshape(*result.shape[:-1], size, result.shape[-1] // size), -2, 0)]


def _side_by_side(batch: Tensor) -> Tensor:
    """The examples, joined along their last axis."""
    size, *shape, channels = batch.shape
    return moveaxis(batch, 0, -2).reshape(*shape, size * channels)


CONV = _Convolution("Conv", "xwy", _convolved, convolution.convolve)
CONV_TRANSPOSE = _Convolution("ConvTranspose", "ywx", _image, convolution.convolve_transposed)
CONV_KERNEL = _Convolution("ConvKernel", "xyw", _kernel, convolution.correlate)
