"""Elementwise ops and casts."""

import numpy as np
import scipy.special

import tape
from tape.ops.basic.elementwise import UFUNCS, sigmoid_slope, tanh_slope
from tests.table import ALL, INTEGER, REAL, Call, Row, mask, sample


def unary(name, function, reference, low=-3, high=3, bad=("text", None), **options):
    calls = [Call(sample("mn", low, high)), Call(sample("", low, high))]
    return Row(name, function, reference, calls, bad=[*map(Call, bad)], **options)


def binary(name, function, reference, low=-3, high=3, dtypes=ALL, **options):
    narrow, scalar = ("float32", 1.5) if "float32" in dtypes else ("uint8", 2)
    calls = [
        Call(sample("mn", low, high), sample("mn", low, high)),
        Call(sample("m1", low, high), sample("n", low, high, narrow)),
        Call(sample("", low, high, narrow), scalar),
        Call(scalar, sample("n", low, high, narrow)),
    ]
    bad = [Call(sample("m"), sample("n")), Call(sample("m"), None)]
    return Row(name, function, reference, calls, dtypes, bad, **options)


def slope(name, function, op, reference):
    dtypes = "float64", "float32", "complex128"
    return unary(name, lambda x: op(x, function(x)), reference, dtypes=dtypes)


def like_exp(function):
    """SciPy's function, in the dtype that NumPy's own would give."""
    return lambda x: function(x.astype(np.result_type(x, float))).astype(np.exp(x).dtype)


def cast(x, dtype):
    return (x if np.dtype(dtype).kind in "bc" else x.real).astype(dtype)


BITS = (*INTEGER, "int32")

ROWS = [
    binary("Add", tape.add, np.add),
    binary("Subtract", tape.subtract, np.subtract),
    binary("Multiply", tape.multiply, np.multiply),
    binary("Chain", tape.chain, np.multiply),
    binary("Divide", tape.divide, np.divide, 0.5),
    binary("FloorDivide", tape.floor_divide, np.floor_divide),
    binary("Remainder", tape.remainder, np.remainder),
    binary("Power", tape.pow, np.power, 0.5),
    binary("Maximum", tape.maximum, np.maximum),
    binary("Minimum", tape.minimum, np.minimum),
    binary("Atan2", tape.atan2, np.arctan2),
    binary("Hypot", tape.hypot, np.hypot),
    binary("LogAddExp", tape.logaddexp, np.logaddexp),
    binary("CopySign", tape.copysign, np.copysign),
    binary("NextAfter", tape.nextafter, np.nextafter, ulps=0),
    binary("Equal", tape.equal, np.equal),
    binary("NotEqual", tape.not_equal, np.not_equal),
    binary("Less", tape.less, np.less),
    binary("LessEqual", tape.less_equal, np.less_equal),
    binary("Greater", tape.greater, np.greater),
    binary("GreaterEqual", tape.greater_equal, np.greater_equal),
    binary("BitwiseAnd", tape.bitwise_and, np.bitwise_and, -99, 99, BITS),
    binary("BitwiseOr", tape.bitwise_or, np.bitwise_or, -99, 99, BITS),
    binary("BitwiseXor", tape.bitwise_xor, np.bitwise_xor, -99, 99, BITS),
    binary("BitwiseLeftShift", tape.bitwise_left_shift, np.left_shift, -9, 70, BITS),
    binary("BitwiseRightShift", tape.bitwise_right_shift, np.right_shift, -9, 70, BITS),
    binary("logical_and", tape.logical_and, np.logical_and),
    binary("logical_or", tape.logical_or, np.logical_or),
    binary("logical_xor", tape.logical_xor, np.logical_xor),
    unary("logical_not", tape.logical_not, np.logical_not),
    unary("BitwiseInvert", tape.bitwise_invert, np.invert, dtypes=(*BITS, "float64")),
    unary("Negative", tape.negative, np.negative),
    unary("Abs", tape.abs, np.abs),
    unary("Sign", tape.sign, np.sign),
    unary("Square", tape.square, np.square),
    unary("Sqrt", tape.sqrt, np.sqrt, 0.2),
    unary("Cbrt", UFUNCS[np.cbrt], np.cbrt, 0.2),
    unary("Exp", tape.exp, np.exp),
    unary("Expm1", tape.expm1, np.expm1),
    unary("Log", tape.log, np.log, 0.2),
    unary("Log1p", tape.log1p, np.log1p, -0.8),
    unary("Log2", tape.log2, np.log2, 0.2),
    unary("Log10", tape.log10, np.log10, 0.2),
    unary("Sin", tape.sin, np.sin),
    unary("Cos", tape.cos, np.cos),
    unary("Tan", tape.tan, np.tan, -1.3, 1.3),
    unary("Asin", tape.asin, np.arcsin, -0.9, 0.9),
    unary("Acos", tape.acos, np.arccos, -0.9, 0.9),
    unary("Atan", tape.atan, np.arctan),
    unary("Sinh", tape.sinh, np.sinh),
    unary("Cosh", tape.cosh, np.cosh),
    unary("Tanh", tape.tanh, np.tanh),
    unary("Asinh", tape.asinh, np.arcsinh),
    unary("Acosh", tape.acosh, np.arccosh, 1.2),
    unary("Atanh", tape.atanh, np.arctanh, -0.9, 0.9),
    unary("Erf", tape.erf, like_exp(scipy.special.erf), dtypes=REAL),
    unary("Sigmoid", tape.nn.sigmoid, like_exp(lambda x: 1 / (1 + np.exp(-x)))),
    slope("TanhSlope", tape.tanh, tanh_slope, lambda x: np.cosh(x) ** -2),
    slope("SigmoidSlope", tape.nn.sigmoid, sigmoid_slope, lambda x: 0.5 / (1 + np.cosh(x))),
    unary("Relu", tape.nn.relu, lambda x: np.maximum(x, x.dtype.type(0)), dtypes=REAL),
    unary("Floor", tape.floor, np.floor),
    unary("Ceil", tape.ceil, np.ceil),
    unary("Trunc", tape.trunc, np.trunc),
    unary("Rint", lambda x: tape.execute("Rint", x), np.rint),
    unary("IsNan", tape.isnan, np.isnan),
    unary("IsInf", tape.isinf, np.isinf),
    unary("IsFinite", tape.isfinite, np.isfinite),
    unary("Real", tape.real, np.real, dtypes=ALL[::-1]),
    unary("Imag", tape.imag, np.imag, dtypes=ALL[::-1]),
    unary("Conj", tape.conj, lambda x: x.conj(), dtypes=ALL[::-1]),
    unary("Identity", lambda x: +tape.asarray(x), np.copy),
    unary("StopGradient", tape.stop_gradient, np.copy, bad=[b"raw", None], order=0),
    Row(
        "AsType",
        tape.astype,
        cast,
        [Call(sample("mn", 0), dtype) for dtype in ("complex128", "int32", "bool")]
        + [Call(sample("mn", dtype=dtype), "float64") for dtype in ALL[1:]],
        bad=[Call(sample("n"), bytes), Call(sample("n"), "float99")],
    ),
    Row(
        "Where",
        tape.where,
        np.where,
        [
            Call(mask("mn"), sample("mn"), sample("mn")),
            Call(mask("m1"), sample("n", dtype="float32"), 0.5),
            Call(sample("n", dtype="int64"), 1, sample("")),
        ],
        bad=[Call(mask("m"), sample("n"), 0.0)],
    ),
    Row(
        "Clip",
        tape.clip,
        np.clip,
        [
            Call(sample("mn"), sample("n", -2, 1), sample("m1", -1, 2)),
            Call(sample("mn", dtype="float32"), -1, 1.5),
            Call(sample("mn"), None, 1),
            Call(sample("mn", dtype="uint8"), -1, 300),
            Call(sample("mn", dtype="int32"), 0.5, None),
        ],
        REAL,
        bad=[Call(sample("m"), sample("n"), None)],
    ),
]
