import html
import re
import shutil
import subprocess

import numpy as np
import pytest

import tape


def recorded(name="w"):
    w = tape.Variable(np.ones(1000), name=name)
    with tape.GradientTape() as t:
        hidden = w + 1.0
        for _ in range(3):
            hidden = np.tanh(hidden)
        y = (hidden[:10] * hidden[10:20]).sum()
    return t, y, w


def test_the_summary_counts_each_array_once():
    t, y, w = recorded()
    rows = {row[0]: row[-2:] for row in map(str.split, t.summary().splitlines())}
    assert rows["Tanh"] == ["3", "32,000"]  # inputs and outputs, of which two are both
    assert rows["Add"] == rows["Multiply"] == ["1", "0"]
    assert rows["total"] == ["8", "32,000"]
    t.gradient(y, w)
    assert t.summary().splitlines()[-1].split() == ["total", "0", "0"]


def test_the_summary_leaves_out_what_a_checkpoint_will_recompute():
    w = tape.Variable(np.ones(1000))
    with tape.GradientTape() as t:
        tape.checkpoint(lambda x: np.tanh(np.tanh(x)))(w)
    assert t.summary().splitlines()[-1].split() == ["total", "2", "8,000"]  # its input


def test_the_drawing_has_a_box_for_each_op_and_an_edge_for_each_use():
    t, _, _ = recorded()
    text = t.to_dot()
    assert re.findall(r'box, label="(\w+)', text) == [op.name for op in t.records]
    assert re.findall(r'oval, label="(\w+)', text) == ["w"]
    assert text.count("->") == 9


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_renders_any_name():
    t, _, w = recorded('a "quoted" name')
    text = t.to_dot()
    svg = subprocess.run(["dot", "-Tsvg"], input=text, capture_output=True, text=True, check=True)
    assert w.name in html.unescape(svg.stdout)
