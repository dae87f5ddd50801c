"""What every test gets."""

import pytest

from tape.core.definition import OPS, replacements
from tape.core.settings import DEFAULT
from tape.core.user_ops import UserOp
from tape.ops.interop.protocols import IMPLEMENTATIONS

_RULE = ("gradient", "differentiable", "reads", "fuses_gradient", "batch")


def pytest_addoption(parser):
    parser.addoption("--guard-pages", action="store_true", help="check the kernels' bounds")


def pytest_configure(config):
    if config.getoption("--guard-pages"):
        from tests import guard_pages  # it needs POSIX

        guard_pages.install()


def is_built_in(entry):
    return not isinstance(entry, UserOp) and getattr(entry, "__module__", "").startswith("tape")


@pytest.fixture(autouse=True)
def restored_registry():
    """Forgets the ops, rules and NumPy overrides that a test registers."""
    tables = [(table, dict(table)) for table in (OPS, IMPLEMENTATIONS)]
    functions = dict(DEFAULT._functions)
    rules = [(op, {name: getattr(op, name) for name in _RULE}) for op in OPS.values()]
    yield
    for table, entries in tables:
        for key in table.keys() - entries.keys():
            if not is_built_in(table[key]):  # a module of ours may be imported on first use
                del table[key]
        table.update(entries)
    DEFAULT._functions.clear()
    DEFAULT._functions.update(functions)
    for op, rule in rules:
        if op.gradient is not rule["gradient"] or op.differentiable != rule["differentiable"]:
            op.plans.clear()
            replacements.append(op.name)
        vars(op).update(rule)
