"""A public name is kept for good, so public_names.txt must agree before one comes or goes."""

import inspect
import re
import types
from pathlib import Path

import numpy as np

import tape

LISTING = Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8")
PINNED = {owner: sorted(names) for owner, *names in map(str.split, LISTING.split("\n\n"))}


def exports(module):
    return {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}


MODULES = [tape, *(x for x in exports(tape).values() if isinstance(x, types.ModuleType))]


def members(kind):
    """What a class defines, and what its methods set on an instance."""
    names = {*vars(kind), *inspect.get_annotations(kind)}
    names.update(re.findall(r"\bself\.(\w+)(?=[\w., ()]* = )", inspect.getsource(kind)))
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
    return names | {kind.__name__: members(kind) for kind in unexported_types()}


def test_the_public_names_are_those_pinned():
    assert public_names() == PINNED


def test_each_function_and_class_has_a_docstring():
    assert not [
        name for m in MODULES for name, x in exports(m).items() if callable(x) and not x.__doc__
    ]
