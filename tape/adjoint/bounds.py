"""Affine arithmetic on indices, which proves most of them in range before anything runs."""

from tape.adjoint.ir import Affine, Var


def combined(a: Affine, b: Affine, factor: int = 1) -> Affine:
    """a + factor * b"""
    terms = {x: a.get(x, 0) + factor * b.get(x, 0) for x in a | b}
    return {x: coefficient for x, coefficient in terms.items() if coefficient}


def value_of(form: Affine) -> int | None:
    """Its value, if it is a constant."""
    return None if any(form) else form.get(None, 0)


def substituted(form: Affine, x: Var, replacement: Affine) -> Affine:
    factor = form.get(x, 0)
    return combined(combined(form, {x: factor}, -1), replacement, factor)


def is_at_least(form: Affine, bound: int) -> bool:
    """Whether that is certain. The newest variable goes first: its bounds mention older ones."""
    while variables := [x for x in form if x]:
        x = max(variables, key=lambda x: x.number)
        if (extreme := x.least if form[x] > 0 else x.greatest) is None:
            return False
        form = substituted(form, x, extreme)
    return form.get(None, 0) >= bound


def exceeds(a: Var, b: Var, margin: int) -> bool:
    """Whether a >= b + margin is certain."""
    return is_at_least(combined(a.form, b.form, -1), margin)
