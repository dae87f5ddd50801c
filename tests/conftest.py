"""What every test gets."""

import pytest

from tape.core.context import DEFAULT
from tape.core.definition import OPS, replacements
from tape.core.recording import GRADIENTS
from tape.core.user_ops import UserOp
from tape.ops.interop.protocols import IMPLEMENTATIONS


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
    functions = dict(DEFAULT._settings.functions)
    rules = {op: GRADIENTS.get(op) for op in OPS.values()}
    yield
    for table, entries in tables:
        for key in table.keys() - entries.keys():
            if not is_built_in(table[key]):  # a module of ours may be imported on first use
                del table[key]
        table.update(entries)
    DEFAULT._settings.functions.clear()
    DEFAULT._settings.functions.update(functions)
    for op, rule in rules.items():
        if GRADIENTS.get(op) is not rule:
            op.plans.clear()
            replacements.append(op.name)
            del GRADIENTS[op]
            GRADIENTS.update({op: rule} if rule else {})
