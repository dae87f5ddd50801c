"""Each layer against NumPy, eagerly and compiled, and its gradients to second order."""

import numpy as np
import pytest
from scipy.signal import correlate2d
from scipy.special import expit, softmax

import tape
from tape import nn

DOUBLE = {"dtype": np.float64}


def dense(x, state, name):
    return x @ state[f"{name}.weight"].T + state[f"{name}.bias"]


def standard(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def attention(x, state):
    q, k, v = (dense(x, state, name) for name in ("query", "key", "value"))
    heads = []
    for head in slice(0, 2), slice(2, 4):
        scores = q[..., head] @ k[..., head].mT / np.sqrt(2)
        heads.append(softmax(np.where(np.tri(3), scores, -np.inf), axis=-1) @ v[..., head])
    return dense(np.concatenate(heads, -1), state, "output")


def lstm(x, state):
    h, c, outputs = np.zeros((2, 5)), 0, []
    for x_t in x.swapaxes(0, 1):
        z = x_t @ state["weight_ih"].T + h @ state["weight_hh"].T + state["bias"]
        i, f, g, o = np.split(z, 4, axis=-1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        outputs.append(h := expit(o) * np.tanh(c))
    return np.stack(outputs, 1)


def depthwise(x, state):
    """Two channels, first, each correlated with its own kernel."""
    pairs = zip(x, state["weight"][:, :, 0].transpose(2, 0, 1), state["bias"])
    return np.array([[correlate2d(np.pad(a, 1), k, "valid")[::2, ::2] + b for a, k, b in pairs]])


TOKENS = np.array([[0, 2, 2], [4, 0, 1]])
# A layer, how it is called on an input of (2, 3, 4), and a reference that is given its state.
LAYERS = {
    "Sequential": (
        lambda: nn.Sequential(nn.Linear(4, 5, **DOUBLE), np.tanh, nn.Linear(5, 2, **DOUBLE)),
        lambda layer, x: layer(x),
        lambda x, s: dense(np.tanh(dense(x, s, "0")), s, "2"),
    ),
    "Conv2d": (
        lambda: nn.Conv2d(2, 2, (3, 2), 2, 1, groups=2, data_format="nchw", **DOUBLE),
        lambda layer, x: layer(x[None]),
        depthwise,
    ),
    "Embedding": (
        lambda: nn.Embedding(5, 4, **DOUBLE),
        lambda layer, x: layer(TOKENS) * x,
        lambda x, s: s["weight"][TOKENS] * x,
    ),
    "LayerNorm": (
        lambda: nn.LayerNorm((3, 4), **DOUBLE),
        lambda layer, x: layer(x),
        lambda x, s: standard(x, (1, 2)) * s["weight"] + s["bias"],
    ),
    "RMSNorm": (
        lambda: nn.RMSNorm(4, **DOUBLE),
        lambda layer, x: layer(x),
        lambda x, s: x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * s["weight"],
    ),
    "BatchNorm": (
        lambda: nn.BatchNorm(3, axis=1, **DOUBLE),
        lambda layer, x: layer(x),
        lambda x, s: standard(x, (0, 2)) * s["weight"][:, None] + s["bias"][:, None],
    ),
    "MultiHeadAttention": (
        lambda: nn.MultiHeadAttention(4, 2, **DOUBLE),
        lambda layer, x: layer(x, causal=True),
        attention,
    ),
    "LSTM": (lambda: nn.LSTM(4, 5, **DOUBLE), lambda layer, x: layer(x)[0], lstm),
}


def randomised(layer, rng):
    for variable in layer.variables():
        variable.assign(rng.normal(0, 0.5, variable.shape))
    return layer


def numpy_state(layer):
    return {name: value.numpy() for name, value in layer.state_dict().items()}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_two_derivatives_along_a_line(name, compiled):
    make, call, reference = LAYERS[name]
    rng = np.random.default_rng(0)
    layer, x = randomised(make(), rng), tape.Variable(rng.normal(size=(2, 3, 4)))
    sources = [x, *layer.variables()]
    starts, lines = [s.numpy() for s in sources], [rng.normal(size=s.shape) for s in sources]

    def along(gradients):
        return sum((gradient * line).sum() for gradient, line in zip(gradients, lines))

    def derivatives():
        with tape.GradientTape() as outer:
            with tape.GradientTape() as inner:
                y = call(layer, x)
                loss = tape.sin(y).sum()
            slope = along(inner.gradient(loss, sources))
        return y, slope, along(outer.gradient(slope, sources))

    def loss_at(distance):
        for source, start, line in zip(sources, starts, lines):
            source.assign(start + distance * line)
        return np.sin(reference(x.numpy(), numpy_state(layer))).sum()

    y, slope, curvature = (tape.function(derivatives) if compiled else derivatives)()
    np.testing.assert_allclose(y, reference(x.numpy(), numpy_state(layer)), atol=1e-12)
    low, middle, high = map(loss_at, (-1e-4, 0, 1e-4))
    assert slope.item() == pytest.approx((high - low) / 2e-4, rel=1e-5)
    assert curvature.item() == pytest.approx((high - 2 * middle + low) / 1e-8, rel=1e-4)


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
def test_batch_norm_keeps_running_statistics(compile):
    layer, batches = nn.BatchNorm(3, **DOUBLE), np.random.default_rng(0).normal(2, 3, (4, 5, 3))
    forward, mean, variance = compile(layer), 0, 1
    for x in batches:
        forward(x)
        mean, variance = 0.9 * mean + 0.1 * x.mean(0), 0.9 * variance + 0.1 * x.var(0, ddof=1)
    layer.eval()
    for _ in range(2):
        np.testing.assert_allclose(forward(x[:1]), (x[:1] - mean) / np.sqrt(variance + 1e-5))


def test_an_lstm_goes_on_from_its_state():
    layer, x = nn.LSTM(4, 5, rng=0, **DOUBLE), np.random.default_rng(0).normal(size=(2, 3, 4))
    _, state = layer(x[1, :2])
    np.testing.assert_allclose(layer(x[1, 2:], state)[0], lstm(x, numpy_state(layer))[1, 2:])


def test_attention_and_lstm_against_pytorch():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    x, memory, allowed = rng.normal(size=(2, 3, 4)), rng.normal(size=(2, 5, 4)), np.tri(2, 5, 2) > 0

    ours = nn.MultiHeadAttention(4, 2, rng=0, **DOUBLE)
    theirs, state = torch.nn.MultiheadAttention(4, 2, batch_first=True).double(), numpy_state(ours)
    for kind in "weight", "bias":
        packed = np.concatenate([state[f"{name}.{kind}"] for name in ("query", "key", "value")])
        getattr(theirs, f"in_proj_{kind}").data = torch.tensor(packed)
        getattr(theirs.out_proj, kind).data = torch.tensor(state[f"output.{kind}"])
    expected, _ = theirs(*map(torch.tensor, (x, memory, memory, ~allowed)))
    np.testing.assert_allclose(ours(x, memory, mask=allowed[:, None, None]), expected.detach())

    ours = nn.LSTM(4, 5, rng=0, **DOUBLE)
    theirs, state = torch.nn.LSTM(4, 5, batch_first=True).double(), numpy_state(ours)
    for parameter, value in zip(theirs.parameters(), [*state.values(), np.zeros(20)]):
        parameter.data = torch.tensor(value)
    np.testing.assert_allclose(ours(x)[0], theirs(torch.tensor(x))[0].detach())


def test_a_seed_fixes_the_first_weights_and_they_are_float32():
    first, again, other = (nn.Linear(100, 50, rng=seed).weight.numpy() for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).all()
    assert first.dtype == np.float32 and 0.099 < abs(first).max() <= 0.1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nn.Linear(0, 3), "in_features must be a positive integer"),
        (lambda: nn.Linear(2, 3.0), "out_features must be a positive integer"),
        (lambda: nn.Linear(2, 3, dtype=int), "must be of floats"),
        (lambda: nn.Linear(2, 3, rng="seed"), "rng must be"),
        (lambda: nn.Linear(2, 3)(np.ones((4, 3))), r"cannot take an input of \(4, 3\)"),
        (lambda: nn.Embedding(5, 2)([1, 5]), "index 5 is out of range for a table of 5 rows"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), r"needs a weight of \(1,\)"),
        (lambda: nn.BatchNorm(3)(np.ones((1, 3))), "at least two values"),
        (lambda: nn.BatchNorm(3, momentum=2), "momentum"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "cannot be shared"),
        (lambda: nn.Conv2d(3, 4, 1)(np.ones((1, 3, 5, 5))), "channels first, give a data_format"),
        (lambda: nn.BatchNorm(3)(np.ones((2, 3, 5))), r"along the axes \(2,\)"),
        (lambda: nn.cross_entropy(np.ones((1, 2)), [-100]), "pass ignore_index=-100"),
        (lambda: nn.Conv2d(3, 4, 0), "kernel_size"),
        (lambda: nn.Sequential([nn.relu]), "layer 0"),
        (lambda: nn.MultiHeadAttention(5, 2), "cannot be shared"),
        (lambda: nn.MultiHeadAttention(4, 2)(np.ones(4)), "positions"),
        (lambda: nn.MultiHeadAttention(4, 2)(np.ones((2, 3, 4)), mask=np.ones((2, 3, 3))), "head"),
        (lambda: nn.LSTM(4, 5)(np.ones((0, 4))), "some time"),
        (lambda: nn.LSTM(4, 5)(np.ones((2, 3, 4)), np.ones((2, 5))), "state of two arrays"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(tape.TapeError, match=message):
        attempt()
