"""The statements that programs are made of. `writer.Fields` fills in the braces.

One that NumPy refuses, for the shapes and dtypes that were drawn, is dropped. An op that jumps or
has a corner is applied straight to a variable, so that `checks` can tell how near the edge it is.
"""

from typing import NamedTuple


class Family(NamedTuple):
    weight: float
    templates: list[str]
    analytic: bool = False  # it takes complex numbers, and a complex step differentiates it
    rounds: bool = False  # two right answers may differ in the last bits


def lines(text):
    return [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]


ARITHMETIC = lines("""
    {x} + {y}; {y} - {x}; {x} * {y}; {y} * {x}; {x} * {x}; -{x}; np.square({x}); {x} * s; s - {x}
    {x} + {number}; {number} * {x}; {x} / {number}; {x} * {row}
""")
SMOOTH = lines("""
    np.tanh({x}); np.sin({x}); np.cos({x}); np.exp(-{x} * {x}); {x} / (2 + {y} * {y}); {x} ** 3
    {x} * {y} + {z}; np.log(2 + {x} * {x}); np.sqrt(1 + {x} * {x})
""")
SINGULAR = lines("""
    np.exp({x}); np.log({x}); np.sqrt({x}); np.log1p({x}); np.expm1({x}); np.arctan({x})
    {x} / {y}; 1 / {x}; ({x} + 0) ** {number}; abs({x}) ** ({y} / 2); np.logaddexp({x}, {y})
    np.hypot({x}, {y}); softmax({x}, {axis}); logsumexp({x}, {axis})
""")
CORNERS = lines("""
    abs({x}); np.maximum({x}, {y}); np.minimum({x}, {number}); np.clip({x}, -1, 1); relu({x})
    np.where({x} > {number}, {y}, {x}); np.where({x} < {y}, {x}, {number}); np.where({y}, {x}, {z})
    np.sign({x}); np.floor({x}); {x} % 2; {x} // 2; {x} > {y}; {x} == {y}; np.isnan({x}); ~{x}
    {x} & {y}; np.nan_to_num({x}, posinf=3, neginf=-3); {x}.astype({dtype}); {x}.astype({dtype})
    {x}.max({axes}); {x}.min({axes}); {x}.argmax({axis}); {x}.any({axes}); np.sort({x}, {axis})
    np.take_along_axis({x}, np.argsort({x}, 0, kind='stable'), 0); np.triu({x}[:, :])
""")
SUMS = lines("""
    {x}.sum({axes}); {x}.mean({axes}); ({x} * {y}).sum({axes}); np.cumsum({x}, {axis})
    {x} - {x}.mean({axis}, keepdims=True); {x} * {y}[..., :].sum(-1)[..., None]
    np.diff({x}, axis={axis})
""")
STATISTICS = lines("""
    {x}.prod({axes}); {x}.var({axes}); np.cumprod({x}, {axis}); np.linalg.norm({x}, axis={axis})
    np.nansum({x}, {axes})
""")
VIEWS = lines("""
    {x}[{slices}]; {x}[{slices}]; {x}[{slices}]; {x}.T; {x}.transpose({order}); {x}.reshape(-1)
    {x}.reshape({shape}); np.flip({x}, {axis}); np.expand_dims({x}, {axis}); {x}.squeeze()
    np.broadcast_to({x}, (2, *{x}.shape)); np.moveaxis({x}, {axis}, 0); np.diagonal({x})
    np.broadcast_arrays({x}, {y})[1]
""")
COPIES = lines("""
    {x}[{indices}]; {x}[{indices}]; np.concatenate([{x}, {x}[{slices}]], {axis}); np.pad({x}, 1)
    np.concatenate([{x}, {y}], {axis}); np.stack([{x}, {y}], {axis}); np.roll({x}, 1, {axis})
    np.repeat({x}, 2, {axis}); np.tile({x}, 2)
""")
PRODUCTS = lines("""
    {x} @ {matrix}; {x} @ {matrix} + {y}; {x} @ {y}.mT; {x}.mT @ {y}; {x} @ {y}; np.outer({x}, {y})
    np.einsum('...i,...i->...', {x}, {y}); np.einsum('i...,j...->ji', {x}, {y})
    np.tensordot({x}, {y}, (-1, -1)); np.linalg.solve({square}, {x}); np.linalg.inv({square})
    np.linalg.det({square} / 3); np.linalg.solve({square}, {x}[..., None])
""")

RARE = lines("""
    np.fmax({x}, {y}); np.copysign(2, np.fmax({x}, -9) + 0.123); np.rint({x})
    np.fmod({x}, 3); {x} ^ {y}
    np.clip({x}, {y}, {z}); np.maximum.accumulate({x}, {axis}); np.nanmax({x}, {axes})
    np.ptp({x}, {axes}); {x}.max({axes}, initial=0); {x}.all({axes}); np.count_nonzero({x}, {axis})
    {x}[{x}[:].argmin(0)]; np.take({x}, ({y} > 0) * -1, {axis}); np.full_like({x}, 2.5)
    np.zeros_like({x}) * {y}; np.select([{x} > 1, {y} < 0], [{y}, {x}]); np.where({x} > 0, s, {y})
    np.minimum(s, {x}); {x} * (s * 2 - 1); np.logical_or({x}, {y}); {x} <= {number}; {x} != {x}
    np.delete({x}, 0, {axis}); np.array_split({x}, 2, {axis})[1]; np.pad({x}, 1, 'reflect')
    np.diag({x}); {x}.ravel('F') * 1; np.rot90({x}); {x} - {x}; {x} // 2 * 2 + {x} % 2
""")
RARE_ROUNDING = lines("""
    np.sinh({x}); np.cosh({x}); np.arcsinh({x}); np.arctanh({x}); np.arccos({x}); np.cbrt({x})
    np.log2({x}); np.exp2({x}); np.sinc({x}); np.arctan2({x}, 2 + {y} * {y}); 2.0 ** {x}
    {x} ** (2 * s)
    {x}.std({axes}); np.median({x}, {axis}); np.nanmean({x}, {axes}); np.trace({x}); sigmoid({x})
    {x}.sum({axes}, where={y} > 0); np.convolve({x}, {y}); np.kron({x}, {y}); np.cross({x}, {y})
    np.trapezoid({x}, axis={axis}); np.polyval([1, -2, 0.5], {x}); np.vecdot({x}, {y})
    np.linalg.slogdet({square})[1]; np.linalg.cholesky({square} @ {square}.mT)
""")

FAMILIES = [
    Family(5, ARITHMETIC, analytic=True),
    Family(4, SMOOTH, analytic=True, rounds=True),
    Family(2, SINGULAR, rounds=True),
    Family(5, CORNERS),
    Family(3, SUMS, analytic=True, rounds=True),
    Family(1, STATISTICS, rounds=True),
    Family(5, VIEWS, analytic=True),
    Family(2, COPIES, analytic=True),
    Family(3, PRODUCTS, analytic=True, rounds=True),
    Family(2, RARE),
    Family(2, RARE_ROUNDING, rounds=True),
]
# These are for some programs only.
COMPLEX = Family(4, lines("{x}.real; {x}.imag; np.conj({x}); abs({x}); {x} * 1j"), rounds=True)
DATA_DEPENDENT = Family(0.5, lines("{x}[{x} > {number}].sum(); {x}[{y} < 0].mean()"), rounds=True)

# Here x is a copy that the program made, or a view of one.
WRITES = lines("""
    {x}[{slices}] = {any}; {x}[{slices}] = {number}; {x}[{indices}] = {any}; {x}[{slices}] += {any}
    {x}[{indices}] *= {any}; {x} += {y}; {x} *= {y}; {x}[1:] = {x}[:-1]; {x}[...] = {x}[::-1]
    {x}[0] = {y}[-1]; {x}[::2] -= {y}[::-2]; np.add.at({x}, [0, -1, 0], {any})
    np.multiply({y}, {number}, out={x}); {x}.T[0] = {any}
""")
MASKED_WRITES = lines("{x}[({y} > 0).reshape({x}.shape[: {y}.ndim])] = {number}")
# Here w and u are variables, and x is cut off from the tape.
UPDATES = lines("""
    w.assign(0.5 * w + np.tanh({x}).mean().astype(w.dtype)); w.assign(w[::-1]); w.assign(w.T + u)
    w.assign_sub(s * np.sin(w * {x}).astype(w.dtype)); w.assign({x}.astype(w.dtype)); u.assign(w)
    u.assign(w - u); w.assign(w - w.mean(-1, keepdims=True)); w.assign_sub(w[0] * u)
    u.assign(0.5 * u + s * w); w.assign_sub(s * u); w.assign(np.sin(w @ u) + w)
    w[{slices}] = {number}
""")
READS = lines("w * {x}; np.sin(w); u + {x}; w[::-1] * u")
