"""Each cause of a missing gradient is named, with its line."""

import inspect
import pathlib

import numpy as np
import pytest

import tape

LINES = pathlib.Path(__file__).read_text().splitlines()


def marked():
    """The place of the first line marked as the cause in the calling test."""
    start = inspect.currentframe().f_back.f_code.co_firstlineno
    number = next(n for n in range(start, len(LINES)) if LINES[n].endswith("# the cause"))
    return f"(test_causes.py:{number + 1})"


def cause(t, target, source):
    """What `explain` says, which the error says too, and `explain` again after the error."""
    text = t.explain(target, source)
    with pytest.raises(tape.UnconnectedError) as caught:
        t.gradient(target, source)
    assert str(caught.value).startswith(text) and t.explain(target, source) == text
    return text


@pytest.fixture
def w():
    return tape.Variable([1.0, 2.0], name="w")


@pytest.fixture
def v():
    return tape.Variable([3.0, 4.0], name="v")


def test_not_watched():
    x = tape.asarray([1.0, 2.0])
    with tape.GradientTape() as t:  # the cause
        y = x * x
    assert f"not watched in the block {marked()}" in cause(t, y, x)


def test_not_watched_but_used(w):
    x = tape.asarray([1.0, 2.0])
    with tape.GradientTape() as t:
        y = w * x  # the cause
    assert f"not watched when Multiply {marked()} used it" in cause(t, y, x)


def test_watched_too_late():
    x = tape.asarray([1.0, 2.0])
    with tape.GradientTape() as t:
        y = x * x
        t.watch(x)  # the cause
    assert f"not watched until after the target was computed, at watch {marked()}" in cause(t, y, x)


def test_variables_not_watched(w):
    with tape.GradientTape(watch_variables=False) as t:
        y = w * w
    assert "watch_variables is False" in cause(t, y, w)


def test_computed_before_the_block(w):
    y = w * w
    with tape.GradientTape() as t:  # the cause
        w.sum().item()
    assert f"outside the tape's block, before it began {marked()}" in cause(t, y, w)


def test_computed_after_the_block(w):
    with tape.GradientTape() as t:  # the cause
        y = w * w
        y.numpy()
    assert f"outside the tape's block {marked()}, after it had ended" in cause(t, y.sum(), w)


def test_partly_computed_outside_the_block(w, v):
    hidden = w * w
    with tape.GradientTape() as t:
        y = hidden * v  # the cause
    assert f"Multiply {marked()} uses a value made outside the tape's block" in cause(t, y, w)


def test_computed_while_paused(w):
    with tape.GradientTape() as t:  # noqa: SIM117
        with t.stop_recording():  # the cause
            y = w * w
    assert f"under stop_recording {marked()}" in cause(t, y, w)


def test_an_integer_source():
    n = tape.asarray([1, 2])
    with tape.GradientTape() as t:
        y = n * 2.0
    assert "it has the dtype int64" in t.explain(y, n)
    with pytest.raises(tape.DTypeError, match="int64"):
        t.gradient(y, n)


def test_an_integer_on_the_way(w, v):
    with tape.GradientTape() as t:
        n = w.astype(int)  # the cause
        y = n * v
    assert f"ends at AsType {marked()}, whose result has the dtype int64" in cause(t, y, w)


def test_stop_gradient(w):
    with tape.GradientTape() as t:
        fixed = tape.stop_gradient(w * w)  # the cause
        y = fixed.sum()
    assert f"StopGradient {marked()}" in cause(t, y, w)


def test_an_op_that_is_not_differentiable(w):
    with tape.GradientTape() as t:
        best = w.argmax()  # the cause
        assert (w > 0).all()
        y = best * 2.0
    assert f"end at ArgMax {marked()}, which is not differentiable" in cause(t, y, w)


@pytest.mark.parametrize("how", ["numpy", "item", "tolist"])
def test_leaving_the_tape(w, v, how):
    with tape.GradientTape() as t:
        total = getattr(w.sum(), how)()  # the cause
        y = (v * total).sum()
        w.max().item()
    assert cause(t, y, w).endswith(f"end at .{how}() {marked()}")


def test_a_cut_is_only_a_suspect_if_some_use_of_the_source_leads_elsewhere(w, v):
    with tape.GradientTape() as t:
        w * 2
        y = v * w.numpy()  # the cause
    assert cause(t, y, w).endswith(f"the path seems to end at .numpy() {marked()}")


def test_a_target_that_has_left_the_tape(w):
    with tape.GradientTape() as t:
        y = w.sum()
    assert "the target is a float" in cause(t, y.item(), w)


def test_assignment_to_a_variable(w, v):
    with tape.GradientTape() as t:
        v.assign(w * 2)  # the cause
        w.numpy()
        y = v * v
    assert cause(t, y, w).endswith(f"the path ends at assignment to a variable {marked()}")


def test_a_new_variable(w):
    with tape.GradientTape() as t:
        copy = tape.Variable(w * 2)  # the cause
        y = copy * copy
    assert cause(t, y, w).endswith(f"the path ends at assignment to a variable {marked()}")


def test_the_cut_that_lies_between_is_named_and_no_other(w, v):
    with tape.GradientTape() as t:
        w.numpy()
        fixed = tape.stop_gradient(w)  # the cause
        tape.stop_gradient(w * 2)
        y = fixed * v * tape.stop_gradient(v)
        w.argmax()
    assert cause(t, y, w).count("test_causes.py") == 1
    assert f"the path ends at StopGradient {marked()}" in cause(t, y, w)


def test_a_cut_after_the_target_is_no_cause(w, v):
    with tape.GradientTape() as t:
        y = v * 2.0
        v.assign(w * 2)
        w.numpy()
    assert cause(t, y, w).endswith("no recorded op leads from it to the target")


def test_a_source_that_was_never_used(w, v):
    with tape.GradientTape() as t:
        y = v * v
    assert cause(t, y, w) == "the target does not depend on 'w': no op in the tape's block used it"


def test_a_cut_inside_a_compiled_function(w, v):
    @tape.function
    def f(a, b):
        return tape.stop_gradient(a * 2) * b  # the cause

    with tape.GradientTape() as t:
        y = f(w, v).sum()
    assert f"the path ends at StopGradient in f {marked()}" in cause(t, y, w)
    assert not tape.grad(lambda a: f(a, v).sum())(np.ones(2)).any()


def test_a_rule_that_returns_none(w):
    @tape.custom_gradient
    def blocked(x):
        return x, lambda grad: None

    with tape.GradientTape() as t:
        y = blocked(w * 2)  # the cause
    with pytest.raises(tape.UnconnectedError, match="the rule of blocked"):
        t.gradient(y, w)
    assert f"the rule of blocked {marked()}, which returned None" in t.explain(y, w)


def test_a_gradient_of_none_can_be_explained_afterwards(w, v):
    with tape.GradientTape() as t:
        y = tape.stop_gradient(w) * v  # the cause
    assert t.gradient(y, [w, v], unconnected="none")[0] is None
    first, second = t.explain(y, [w, v]).splitlines()
    assert marked() in first and second == "the target depends on 'v'"


def test_a_gradient_that_is_always_zero(w):
    with tape.GradientTape() as t:
        y = np.floor(w) * 2  # the cause
    assert t.explain(y, w).endswith(f"but Floor {marked()} has a gradient of zero")


def test_a_tape_that_has_freed_its_records_says_so(w):
    with tape.GradientTape() as t:
        y = w * w
    t.gradient(y, w)
    with pytest.raises(tape.GradientError, match="persistent=True"):
        t.explain(y, w)


@pytest.mark.parametrize("transform", [lambda f: f, tape.function])
def test_an_exception_in_a_rule_carries_the_forward_op_and_its_line(transform):
    op = tape.register_op("Fragile", np.negative)
    tape.register_gradient("Fragile")(lambda op, grad: 1 / 0)

    def f(x):
        return op(x)  # the cause

    with pytest.raises(ZeroDivisionError) as caught:
        transform(tape.grad(f))(1.0)
    assert caught.value.__notes__ == [f"in the gradient of Fragile {marked()}"]


def test_an_exception_in_a_custom_gradient_carries_the_function_s_name():
    @tape.custom_gradient
    def fragile(x):
        return x, lambda grad: {}["key"]

    with pytest.raises(KeyError) as caught:
        tape.grad(fragile)(1.0)  # the cause
    assert caught.value.__notes__ == [f"in the gradient of fragile {marked()}"]


def test_a_bias_has_no_effect_on_a_gradient_penalty(w, v):
    x = tape.ones(w.shape)
    with tape.GradientTape() as t:
        slope = tape.grad(lambda x: (x * w + v).sum())(x)  # the cause
        penalty = ((slope - 1) ** 2).sum()
    assert f"at a derivative {marked()}, which it has no effect on" in cause(t, penalty, v)
