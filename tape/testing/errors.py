"""The error of a failed check."""

from tape.core.errors import TapeError


class GradientCheckError(TapeError, AssertionError):
    """A check failed. `op_name` is the op whose rule is wrong, if one is, and `location` the line
    that called it. At `index` of the worst input, the rules give `analytic` for a derivative of
    this `order`, and finite differences give `numerical`."""

    op_name: str | None = None
    order: int | None = None
    index: tuple[int, ...] | None = None
    analytic: float | None = None
    numerical: float | None = None
