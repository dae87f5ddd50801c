"""A public name is kept for good, so public_names.txt must agree before one comes or goes."""

import importlib
import inspect
import pkgutil
import re
import types
from pathlib import Path

import numpy as np

import tape
from tape.ops.interop.originals import OWN_NAMES

LISTING = Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8")
PINNED = {owner: sorted(names) for owner, *names in map(str.split, LISTING.split("\n\n"))}


def exports(module):
    return {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}


MODULES = [tape, *(x for x in exports(tape).values() if isinstance(x, types.ModuleType))]
MODULES += [tape.nn.init]


def mirrors():
    """The names in `tape.numpy` and `tape.scipy` that are ours, and not NumPy's or SciPy's."""
    for package in map(importlib.import_module, ("tape.numpy", "tape.scipy")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return {name: sorted(names) for name, names in OWN_NAMES.items() if names}


def is_exported(kind):
    return any(x is kind for module in MODULES for x in exports(module).values())


def members(kind):
    """What a class and its private bases define, and what their methods set on an instance."""
    names = set()
    for base in kind.__mro__:
        is_private = base.__module__.startswith("tape.") and not is_exported(base)
        if base is kind or is_private:
            names.update(vars(base), inspect.get_annotations(base))
            names.update(re.findall(r"\bself\.(\w+)(?=[\w., ()]* = )", inspect.getsource(base)))
    return sorted(name for name in names if not name.startswith("_"))


def unexported_types():
    """Those of objects that users are handed."""
    compiled = tape.function(np.sin)
    with tape.profile() as profile:
        tape.sin(1.0)
    graph, row = compiled.graph(1.0), profile.rows[0]
    report = tape.testing.check_gradients(np.sin, 1.0)
    with tape.detect_anomaly() as anomalies:
        pass
    objects = (
        compiled,
        graph,
        graph.nodes[0],
        profile,
        row,
        row.location,
        report,
        anomalies,
        tape.njit(lambda: 0),
    )
    return map(type, objects)


def public_names():
    names = {module.__name__: sorted(exports(module)) for module in MODULES}
    for module in MODULES:
        for name, x in exports(module).items():
            if isinstance(x, type) and x.__module__.startswith("tape.") and members(x):
                names[f"{module.__name__}.{name}"] = members(x)
    return names | mirrors() | {kind.__name__: members(kind) for kind in unexported_types()}


def test_the_public_names_are_those_pinned():
    assert public_names() == PINNED


def test_each_function_and_class_has_a_docstring():
    assert not [
        name for m in MODULES for name, x in exports(m).items() if callable(x) and not x.__doc__
    ]
