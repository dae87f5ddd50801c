import itertools

import pytest

import tape


@pytest.fixture
def new_op():
    """Registers an op from a kernel and a rule."""
    numbers = itertools.count()

    def register(kernel, rule, name=None, **options):
        name = name or f"Trial{next(numbers)}"
        op = tape.register_op(name, kernel, **options)
        if rule:
            tape.register_gradient(name)(rule)
        return op

    return register
