"""`Module`: what it finds in its attributes, its state, and its mode."""

import copy
import dataclasses
import functools
import operator
import pickle
import warnings

import numpy as np
import pytest

import tape
from tape import nn
from tape.jit.function import counts


class Tied(nn.Module):
    def __init__(self, seed=0):
        self.embed = nn.Embedding(5, 3, rng=seed)
        self.blocks = [{"norm": nn.BatchNorm(3)}, (tape.Variable(np.float32(2)), "text")]
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight, self.head.owner = self.embed.weight, self
        self.calls = tape.Variable(0)

    def forward(self, tokens):
        return self.head(self.blocks[0]["norm"](self.embed(tokens)) * self.blocks[1][0])


def test_it_finds_nested_variables_and_counts_shared_ones_once():
    model = Tied()
    norm = model.blocks[0]["norm"]
    expected = [model.embed.weight, norm.weight, norm.bias, model.blocks[1][0]]
    assert [*map(id, model.variables())] == [*map(id, expected)]
    assert [*model.state_dict()] == [
        "embed.weight",
        *(f"blocks.0.norm.{name}" for name in ("weight", "bias", "running_mean", "running_var")),
        "blocks.1.0",
        "calls",
    ]
    assert [*model.named_variables()][::3] == ["embed.weight", "blocks.1.0"]
    assert repr(model) == "<Tied with 22 parameters in 4 variables>"


def test_frozen_attributes_are_saved_but_not_trained():
    model = nn.Sequential(nn.Linear(2, 2), nn.relu, nn.BatchNorm(2))
    model.frozen, model[2].frozen = ["0"], "bias"
    assert [variable.name for variable in model.variables()] == ["BatchNorm.weight"]
    assert len(model.state_dict()) == 6
    model.frozen = ["backbone"]
    with pytest.raises(tape.ArgumentError, match="no 'backbone' to keep frozen"):
        model.variables()


def test_a_shared_weight_loads_by_either_name_or_by_both_if_they_agree():
    model, state = Tied(0), Tied(1).state_dict()
    weight = state.pop("embed.weight")
    with pytest.raises(tape.CheckpointError, match="differ in the state, but are shared"):
        model.load_state_dict(state | {"embed.weight": weight, "head.weight": weight + 1})
    for names in ["head.weight"], ["embed.weight", "head.weight"]:
        model = Tied(0)
        model.load_state_dict(state | dict.fromkeys(names, weight))
        np.testing.assert_array_equal(model.embed.weight, weight)


def test_loading_copies_arrays_and_reaches_compiled_functions():
    model, weight = nn.Linear(1, 1, bias=False), np.array([[2.0]], np.float32)
    forward = tape.function(model)
    forward(np.ones(1))
    model.load_state_dict({"weight": weight})
    weight[:] = 9
    assert forward(np.ones(1)).tolist() == [2.0]


def test_names_that_collide_are_refused():
    model = nn.Module()
    model.parts = {"a.b": tape.Variable(1.0), "a": {"b": tape.Variable(2.0)}}
    with pytest.raises(tape.CheckpointError, match=r"'parts\.a\.b'"):
        model.state_dict()


def test_a_compiled_function_follows_the_mode_with_one_trace_for_each():
    model, twin, tokens = Tied(), Tied(), np.array([0, 3, 4])
    forward, before = tape.function(model), counts["traces"]
    for mode in True, False, True, True, False:
        result = forward(tokens) if model.train(mode).blocks[0]["norm"].training == mode else None
        np.testing.assert_allclose(result, twin.train(mode)(tokens), rtol=1e-5, atol=1e-5)
    assert counts["traces"] - before == 2


def test_a_function_that_sets_the_mode_runs_eagerly():
    model = Tied()
    evaluate = tape.function(lambda tokens: model.eval()(tokens))
    with pytest.warns(tape.TraceWarning, match=r"calls train\(\) or eval\(\)"):
        evaluate(np.arange(2))
    model.train()
    evaluate(np.arange(2))
    assert not model.training


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_ties_and_shares_nothing(clone):
    model = Tied()
    other = clone(model)
    other.embed.weight.assign(0.0)
    assert not other.head.weight.any()
    assert model.head.weight.all()


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
@pytest.mark.parametrize("by", ["variables", "named_variables"])
def test_a_transform_differentiates_a_module_with_variables(compile, by):
    tied, x = nn.Linear(2, 2, rng=0), np.float32([[1, 2], [3, 5], [0, 1]])
    model = nn.Sequential(tied, nn.BatchNorm(2), np.tanh, tied)
    model.me = [model]
    variables = getattr(model, by)()
    gradient = compile(tape.grad(lambda values: (model.with_variables(values)(x) ** 2).sum()))
    for mode in True, False:
        model.train(mode)
        result = gradient(variables)
        result = result.values() if by == "named_variables" else result
        with tape.GradientTape() as t:
            loss = (model(x) ** 2).sum()
        for actual, expected in zip(result, t.gradient(loss, model.variables()), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    assert model[1].running_mean.numpy().all()
    with pytest.raises(tape.ArgumentError, match="values has the structure"):
        model.with_variables([])


def test_grad_warns_of_variables_that_are_only_closed_over():
    model = nn.Linear(2, 1)
    with pytest.warns(UserWarning, match="with_variables"):
        tape.grad(lambda _: model(np.ones(2)).sum())(model.variables())


def test_a_slice_of_a_sequential_keeps_its_mode():
    assert not nn.Sequential(nn.relu, nn.relu).eval()[:1].training


@dataclasses.dataclass(frozen=True, slots=True)
class Holder:
    block: object

    def __call__(self, x):
        return self.block(x)


class Blocks(dict):
    def __call__(self, x):
        return self["block"](x)


WRAPPERS = {
    "checkpoint": (tape.checkpoint, "0."),
    "function": (tape.function, "0."),
    "vmap": (tape.vmap, "0."),
    "partial": (functools.partial, "0."),
    "argument of partial": (lambda block: functools.partial(operator.call, block), "0.args.0."),
    "method": (lambda block: block.forward, "0."),
    "dataclass": (Holder, "0.block."),
    "dict subclass": (lambda block: Blocks(block=block), "0.block."),
    "nested": (lambda block: tape.checkpoint(tape.function(Holder(block.forward))), "0.block."),
}


def wrapped_model(wrap, seed=0):
    block = nn.Sequential(nn.Linear(2, 2, rng=seed), nn.Dropout(0.5, rng=seed))
    return nn.Sequential(wrap(block), nn.Linear(2, 1, rng=seed)), block


@pytest.mark.parametrize(("wrap", "prefix"), WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapped_block_is_trained_saved_and_switched(wrap, prefix):
    (model, block), (plain, _) = wrapped_model(wrap), wrapped_model(lambda block: block, seed=1)
    assert not model.eval().training and not block.training and not block[1].training
    names = [f"{prefix}0.weight", f"{prefix}0.bias", "1.weight", "1.bias"]
    assert [*model.named_variables()] == names
    model.load_state_dict(dict(zip(model.state_dict(), plain.state_dict().values(), strict=True)))

    x = np.float32([[1, 2], [3, 5]])
    with tape.GradientTape() as t:
        loss = plain.eval()(x).sum()
    actual = tape.grad(lambda values: model.with_variables(values)(x).sum())(model.variables())
    for a, b in zip(actual, t.gradient(loss, plain.variables()), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("wrap", [tape.checkpoint, tape.function])
def test_a_copy_has_its_own_wrapped_block(clone, wrap):
    model, _ = wrapped_model(wrap)
    other = clone(model.eval())
    for variable in other.variables()[:2]:
        variable.assign(0.0)
    assert model.variables()[0].all()
    assert other(np.ones(2, np.float32)) == other[1].bias


def test_a_block_that_is_also_held_directly_keeps_that_name():
    model, block = nn.Module(), nn.Linear(2, 2)
    model.fast, model.block = tape.function(block), block
    assert [*model.state_dict()] == ["block.weight", "block.bias"]
    model.frozen = ["fast"]
    assert model.variables() == []


def test_a_checkpoint_without_the_wrapped_variables_opens_with_a_warning(tmp_path):
    (model, block), last = wrapped_model(tape.checkpoint), nn.Linear(2, 1, rng=5)
    tape.save(path := tmp_path / "old.safetensors", {"model": {"1": last}})
    before = block[0].weight.numpy()
    with pytest.warns(UserWarning, match=r"'0\.0\.weight', '0\.0\.bias' keep their present"):
        model.load_state_dict(tape.load(path, like={"model": model})["model"])
    np.testing.assert_array_equal(model[1].weight, last.weight)
    np.testing.assert_array_equal(block[0].weight, before)
    with pytest.raises(tape.CheckpointError, match=r"lacks '0\.0\.bias'"):
        model.load_state_dict({k: x for k, x in model.state_dict().items() if k != "0.0.bias"})


def test_a_module_that_only_a_closure_holds_is_reported():
    block = nn.Linear(2, 1)
    model = nn.Sequential(tape.checkpoint(lambda x: block(x)))
    with pytest.warns(UserWarning, match="'0' closes over a Linear"):
        model.variables()
    model.block = block
    with warnings.catch_warnings(action="error"):
        gradient = tape.grad(lambda values: model.with_variables(values)(np.ones(2)).sum())
        assert [x.tolist() for x in gradient(model.variables())] == [[[1, 1]], [1]]


@pytest.mark.parametrize("name", ["embed", "head"])
def test_a_tied_weight_is_frozen_by_either_name(name):
    model = Tied()
    model.frozen = [name]
    assert not any(x is model.embed.weight for x in model.variables())
    assert len(model.variables()) == 3


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
def test_grad_warns_of_variables_that_are_partly_closed_over(compile):
    model = nn.Linear(2, 1)

    def loss(values):
        return model(np.ones(2)).sum() + (values[0] ** 2).sum()

    with pytest.warns(UserWarning, match="with_variables") as caught:
        compile(lambda: tape.grad(loss)(model.variables()))()
    assert caught[0].filename == __file__


def test_grad_is_silent_where_a_constant_is_meant():
    w = tape.Variable(2.0)
    with warnings.catch_warnings(action="error"):
        assert tape.grad(lambda p: p * w)(w.copy()) == 2
        assert tape.grad(lambda p, q: p * q)(w, w) == 2
        assert tape.grad(lambda p: p * w.item())(w) == 2


def test_saved_state_is_a_constant_to_a_tape():
    model = nn.Linear(1, 1, bias=False)
    anchor = model.state_dict()["weight"]
    model.weight += 1
    with tape.GradientTape() as t:
        penalty = ((model.weight - anchor) ** 2).sum()
    np.testing.assert_allclose(t.gradient(penalty, model.weight), 2, rtol=1e-6)


@pytest.mark.parametrize("make", [np.zeros, tape.zeros])
def test_an_array_does_not_silently_take_a_variables_place(make):
    layer = nn.Linear(2, 3)
    layer.bias -= make(3)
    with pytest.warns(UserWarning, match=r"Linear.bias was a variable.*\.bias.assign"):
        layer.bias = make(3)
    layer.bias = tape.Variable(make(3))
    assert [*layer.named_variables()] == ["weight", "bias"]
    del layer.bias
    layer.bias = make(3)
    assert [*layer.named_variables()] == ["weight"]
