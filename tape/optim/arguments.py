"""Checks the variables and the settings that optimisers are given."""

import math
import numbers
from collections.abc import Iterator, ValuesView

import numpy as np

from tape import state
from tape.autodiff.arguments import require_differentiable
from tape.core import trees
from tape.core.errors import ArgumentError, DTypeError
from tape.core.tensor import Variable


def setting(name: str, value: object, below: float = math.inf) -> float:
    value = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        limit = f" and less than {below}" if below < math.inf else ""
        raise ArgumentError(f"{name} must be a number, at least 0{limit}, not {value!r}")
    return float(value)


def whole_number(name: str, value: object, least: int = 0) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be an integer, at least {least}, not {value!r}")
    return int(value)


def checked_variables(
    tree: object, may_be_empty: bool = False
) -> tuple[list[Variable], trees.Structure]:
    variables, structure = trees.flatten(
        [*tree] if isinstance(tree, Iterator | ValuesView) else tree
    )
    if not variables and not may_be_empty:
        advice = "A module's variables() leaves out those that are frozen or of bfloat16."
        raise ArgumentError("an optimiser needs at least one variable", advice)
    places: dict[Variable, int] = {}
    for index, x in enumerate(variables):
        if not isinstance(x, Variable):
            problem = f"{trees.leaf_name('variables', structure, index)} is a {type(x).__name__}"
            advice = "Give tape.Variables, such as model.variables(), and any groups as `groups=`."
            raise DTypeError(problem, advice)
        require_differentiable(x, "variables", structure, index)
        if (first := places.setdefault(x, index)) != index:
            names = [trees.leaf_name("variables", structure, place) for place in (first, index)]
            raise ArgumentError(f"{' and '.join(names)} are one variable", "List it once.")
    return variables, structure


def module_names(variables: list[Variable], structure: trees.Structure) -> list[str] | None:
    """For a plain list of one module's variables, their names there."""
    is_list = structure.paths() == [(i,) for i in range(len(variables))]
    names = state.names_in_module(variables) if is_list else None
    return names if names and len({*names}) == len(names) else None
