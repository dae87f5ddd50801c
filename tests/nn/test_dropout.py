"""Dropout, and runs that draw random numbers, are saved, and go on."""

import numpy as np
import pytest

import tape
from tape import nn
from tape.random import Generator


@pytest.mark.parametrize("rate", [0.0, 0.3, 1.0])
def test_it_drops_its_share_and_keeps_the_mean(rate):
    x = tape.Variable(np.full(20_000, 2, np.float32))
    with tape.GradientTape() as t:
        y = nn.dropout(x, rate, Generator(0))
    kept = y.numpy() != 0
    assert y.dtype == np.float32
    assert kept.mean() == pytest.approx(1 - rate, abs=0.01)
    np.testing.assert_allclose(y.numpy()[kept] * (1 - rate), 2, 1e-6)
    np.testing.assert_allclose(t.gradient(y, x), y / 2)


def test_a_compiled_layer_draws_what_an_eager_one_does_and_follows_the_mode():
    layer, twin, x = nn.Dropout(rng=1), nn.Dropout(rng=1), np.ones(300)
    forward = tape.function(layer)
    first, second = forward(x), forward(x)
    np.testing.assert_array_equal([first, second], [twin(x), twin(x)])
    assert (first != second).any()
    layer.eval()
    np.testing.assert_array_equal(forward(x), x)


def test_layers_may_share_a_generator():
    rng = Generator(0)
    model = nn.Sequential(nn.Linear(2, 2, rng=rng), nn.Dropout(rng=rng), nn.Dropout(rng=rng))
    assert [*model.state_dict()] == ["0.weight", "0.bias", "1.rng.key", "1.rng.draws"]
    assert len(model.variables()) == 2


def test_weights_load_with_all_of_the_generators_state_or_with_none():
    model, weights = nn.Sequential(nn.Dropout(), nn.RMSNorm(1)), {"1.weight": np.array([2.0])}
    with pytest.raises(tape.CheckpointError, match=r"lacks '0\.rng\.key'"):
        model.load_state_dict(weights | {"0.rng.draws": 3})
    model.load_state_dict(weights)
    assert model[1].weight.item() == 2


def test_attention_drops_weights_in_training_only():
    zeros, identity = np.zeros((8, 1)), np.eye(8)
    weights = nn.scaled_dot_product_attention(zeros, zeros, identity, dropout=0.5, rng=Generator(0))
    assert set(weights.numpy().flat) == {0, 2 / 8}
    layer, plain = (nn.MultiHeadAttention(8, 2, dropout=rate, rng=0) for rate in (0.5, 0.0))
    assert not np.allclose(layer(identity), plain(identity))
    np.testing.assert_array_equal(layer.eval()(identity), plain(identity))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: nn.Dropout(1.5),
        lambda: nn.MultiHeadAttention(2, 1, dropout=-0.1),
        lambda: nn.dropout(np.ones(2), float("nan"), Generator(0)),
        lambda: nn.dropout(np.ones(2), 0.5, np.random.default_rng(0)),
        lambda: nn.scaled_dot_product_attention(*np.ones((3, 2, 2)), dropout=0.5),
    ],
)
def test_bad_input(attempt):
    with pytest.raises(tape.ArgumentError):
        attempt()


def new_run(seed, optimizer, compile):
    rng = Generator(seed)
    model = nn.Sequential(nn.Linear(8, 32, rng=seed), nn.BatchNorm(32), nn.Dropout(rng=seed))
    opt = optimizer(model.variables(), lr=0.1 + seed)

    def step():
        x = rng.normal(size=(16, 8), dtype=np.float32)
        with tape.GradientTape() as t:
            loss = nn.cross_entropy(model(x), x.argmax(-1))
        opt.step(t.gradient(loss, model.variables()))
        opt.lr *= 0.9

    return {"model": model, "opt": opt, "rng": rng}, compile(step)


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
@pytest.mark.parametrize("optimizer", [tape.optim.AdamW, tape.optim.RMSprop])
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(tmp_path, optimizer, compile):
    def finish(parts, step):
        for _ in range(5):
            step()
        tape.save(tmp_path / "end", parts)
        return {name: x.numpy().tobytes() for name, x in tape.load(tmp_path / "end").items()}

    parts, step = new_run(0, optimizer, compile)
    finish(parts, step)
    tape.save(tmp_path / "middle", parts)
    unbroken = finish(parts, step)

    parts, step = new_run(1, optimizer, compile)
    for name, state in tape.load(tmp_path / "middle", like=parts).items():
        parts[name].load_state_dict(state)
    assert finish(parts, step) == unbroken


def test_the_warning_of_a_numpy_generator_names_the_argument():
    noisy, rng = tape.function(lambda x, noise: x + noise.normal()), np.random.default_rng(0)
    with pytest.warns(tape.TraceWarning, match="changes 'noise' on each call.*tape.random"):
        noisy(1.0, rng), noisy(1.0, rng)
