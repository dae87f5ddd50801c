"""LSTM and GRU, against a loop over each sequence in NumPy, and against PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape import nn
from tests.table.training import gru_cell, lstm_cell

each_kind = pytest.mark.parametrize("kind", ["LSTM", "GRU"])
LENGTHS = np.array([5, 2, 3])
X = np.random.default_rng(0).normal(size=(3, 5, 2))


def stacked(kind, **settings):
    return getattr(nn, kind)(2, 4, layers=2, bidirectional=True, rng=0, dtype=float, **settings)


def reference(weights, x):
    """The outputs of one sequence, and the last output of each direction of each layer."""
    ends = []
    for layer in "", "_l1":
        halves = []
        for suffix, order in (layer, 1), (f"{layer}_reverse", -1):
            h, c, outputs = np.zeros(4), np.zeros(4), []
            for row in x[::order]:
                new, old = weights[f"weight_ih{suffix}"] @ row, weights[f"weight_hh{suffix}"] @ h
                if "bias" in weights:
                    h, c = lstm_cell(new + weights[f"bias{suffix}"], old, c)
                else:
                    new, old = new + weights[f"bias_ih{suffix}"], old + weights[f"bias_hh{suffix}"]
                    h = gru_cell(new, old, h)
                outputs.append(h)
            halves.append(np.reshape(outputs, (-1, 4))[::order])
            ends.append(h)
        x = np.concatenate(halves, -1)
    return x, ends


@each_kind
@pytest.mark.parametrize("compile", [lambda f: f, tape.function], ids=["eager", "jit"])
def test_each_sequence_is_run_to_its_own_length_whatever_pads_it(kind, compile):
    layer, lengths = stacked(kind), np.array([5, 0, 3])
    padded = np.where(np.arange(5)[:, None] < lengths[:, None, None], X, np.nan)

    @compile
    def run(x, lengths):
        with tape.GradientTape() as t:
            outputs, state = layer(x, lengths=lengths)
            loss = np.sin(outputs).sum()
        return outputs, state[0] if kind == "LSTM" else state, t.gradient(loss, layer.variables())

    outputs, last, grads = run(padded, lengths)
    weights = {name: x.numpy() for name, x in layer.state_dict().items()}
    for index, length in enumerate(lengths):
        expected, ends = reference(weights, X[index, :length])
        assert_allclose(outputs[index], np.pad(expected, [(0, 5 - length), (0, 0)]), atol=1e-14)
        assert_allclose(last[:, index], ends, atol=1e-14)

    def loss(step):
        moved = {name: x + step * np.cos(100 * x) for name, x in weights.items()}
        return sum(np.sin(reference(moved, x[:n])[0]).sum() for x, n in zip(X, lengths))

    slope = sum(np.vdot(np.asarray(g), np.cos(100 * x)) for g, x in zip(grads, weights.values()))
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, 1e-6)


@each_kind
def test_against_pytorch(kind):
    torch = pytest.importorskip("torch")
    rnn = torch.nn.utils.rnn
    layer = stacked(kind)
    theirs = getattr(torch.nn, kind)(2, 4, 2, batch_first=True, bidirectional=True).double()
    names = {name: name.replace("_l0", "") for name in theirs.state_dict()}
    if kind == "LSTM":
        names = {name: own.replace("bias_ih", "bias") for name, own in names.items()}
    own = {name: x.numpy() for name, x in layer.state_dict().items()}
    theirs.load_state_dict({k: torch.tensor(own.get(x, np.zeros(16))) for k, x in names.items()})
    start = np.random.default_rng(1).normal(size=(2, 4, 3, 4))
    state = (lambda x: tuple(x)) if kind == "LSTM" else (lambda x: x[0])

    packed = rnn.pack_padded_sequence(torch.tensor(X), LENGTHS, True, False)
    expected, last = theirs(packed, state(torch.tensor(start)))
    expected = rnn.pad_packed_sequence(expected, True)[0]
    (expected.sin().sum() + last[-1].sum()).backward()
    with tape.GradientTape() as t:
        outputs, end = layer(X, state(start), LENGTHS)
        loss = np.sin(outputs).sum() + end[-1].sum()
    assert_allclose(outputs, expected.detach(), atol=1e-14)
    grads = t.gradient(loss, layer.named_variables())
    for name, parameter in theirs.named_parameters():
        if names[name] in grads:
            assert_allclose(grads[names[name]], parameter.grad, atol=1e-13)


def test_the_graph_does_not_grow_with_the_length():
    layer = nn.GRU(2, 4, rng=0)
    slope = tape.function(tape.grad(lambda x: layer(x)[1].sum()))
    assert len({len(slope.graph(np.ones((3, n, 2), "f")).nodes) for n in (10, 1000)}) == 1


def test_vmap_and_a_state_to_go_on_from():
    layer = nn.GRU(2, 4, layers=2, rng=0, dtype=float)
    whole = layer(X)[0]
    assert_allclose(layer(X[:, 2:], layer(X[:, :2])[1])[0], whole[:, 2:])
    mapped = tape.vmap(lambda x, n: layer(x, lengths=n)[0])(X, LENGTHS)
    assert_allclose(mapped, layer(X, lengths=LENGTHS)[0])


def test_dropout_lies_between_layers_and_only_in_training():
    layer = stacked("GRU", dropout=0.5)
    (outputs, last), (plain, plain_last) = layer(X), stacked("GRU")(X)
    assert outputs.all() and not np.allclose(outputs, plain)
    assert_allclose(last[:2], plain_last[:2])
    assert_allclose(layer.eval()(X)[0], plain)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": [5, 6, 1]}, "lengths from 0"),
        ({"lengths": [5, -1, 1]}, "lengths from 0"),
        ({"lengths": [5, 1]}, r"lengths of \(3,\)"),
        ({"lengths": [5.0, 1.0, 1.0]}, "integers"),
        ({"state": np.zeros((3, 4))}, r"state of \(4, 3, 4\)"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(tape.TapeError, match=message):
        stacked("GRU")(X, **arguments)
