import itertools

import pytest

import tape
from tape.eager.definition import OPS


@pytest.fixture
def new_op():
    """Registers an op from a kernel and a rule, for one test."""
    known, numbers = set(OPS), itertools.count()

    def register(kernel, rule, name=None, **options):
        name = name or f"Trial{next(numbers)}"
        op = tape.register_op(name, kernel, **options)
        if rule:
            tape.register_gradient(name)(rule)
        return op

    yield register
    for name in set(OPS) - known:
        del OPS[name]
