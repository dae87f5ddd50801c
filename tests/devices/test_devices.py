"""Custom, asynchronous and parallel devices, under the same tape and rules as the CPU."""

import pickle
import threading

import numpy as np
import pytest

import tape
from tape import nn
from tape.devices import Async, Parallel

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((6, 4)), RNG.standard_normal((4, 3))
LABELS = np.array([0, 2, 1, 1, 0, 2])


class Boxed(tape.Device):
    """Its buffers are no arrays, so nothing can use them by accident."""

    def __init__(self, name=None):
        super().__init__(name)
        self.log = []

    def put(self, array):
        return {"array": array}

    def get(self, buffer):
        return buffer["array"]

    def execute(self, op, inputs):
        self.log.append(op.name)
        return super().execute(op, inputs)


@pytest.fixture(params=[Boxed, Async, lambda: Parallel([Async(), "cpu", Boxed()])])
def device(request):
    with tape.Context({"it": request.param()}) as context:
        yield context.devices["it"]


@tape.custom_gradient
def doubled(x):
    return x * 2, lambda grad: grad * 2


def loss(w, x):
    hidden = doubled(np.tanh(x @ w)) * np.float32(0.5)
    hidden[0] += w[1, ::-1]
    return (
        tape.nn.cross_entropy(hidden, LABELS) + (hidden[hidden > 0] ** 2).mean() + w[[0, 0]].sum()
    )


def plain_loss(w, x):
    return tape.nn.cross_entropy(np.tanh(x @ w), LABELS)


@pytest.mark.parametrize("f", [loss, tape.function(loss), tape.function(plain_loss)])
@pytest.mark.parametrize("how", ["moved", "followed", "block"])
def test_gradients_are_the_cpus_to_second_order(device, f, how):
    def placed(w):
        if how == "block":
            with tape.device("it"):
                value = f(w, tape.asarray(X))
        else:
            value = f(
                w.to_device(device) if how == "moved" else w, tape.asarray(X).to_device(device)
            )
        assert value.device is device
        return value.to_device("cpu")

    for order in 1, 2:
        functions = [placed, lambda w: f(w, tape.asarray(X))]
        if order == 2:
            functions = [lambda w, g=g: (tape.grad(g)(w) ** 2).sum() for g in functions]
        result, expected = (tape.grad(g)(tape.asarray(W)) for g in functions)
        assert result.device == "cpu"
        np.testing.assert_allclose(result.numpy(), expected.numpy(), atol=1e-12)


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
def test_a_variable_lives_and_learns_on_a_device(device, compile):
    w = tape.Variable(tape.ones(3, np.float32).to_device(device))

    @compile
    def step(lr):
        with tape.GradientTape() as t:
            value = (w * w).sum()
        w.assign_sub(lr * t.gradient(value, w))

    step(0.25)
    step(0.25)
    assert (w.device, w.dtype, w.tolist()) == (device, np.float32, [0.25] * 3)


def train(compile, path, made_on, data_on):
    """Three steps, with a save and a load after each."""
    with tape.device(made_on):
        rng = tape.random.Generator(0)
        model = nn.Sequential(nn.Linear(4, 3, rng=0), nn.BatchNorm(3), nn.Dropout(0.2, rng=rng))
    parts = {"model": model, "optimizer": tape.optim.SGD(model.variables(), 0.1, momentum=0.9)}
    x, labels = (tape.asarray(each, device=data_on) for each in (X, LABELS))

    @compile
    def step():
        with tape.GradientTape() as t:
            value = nn.cross_entropy(model(rng.normal(x, 0.1)), labels)
        parts["optimizer"].step(t.gradient(value, model.variables()))

    for _ in range(3):
        step()
        tape.save(path, parts)
        for name, values in tape.load(path, like=parts).items():
            parts[name].load_state_dict(values)
    return model.state_dict() | parts["optimizer"].state_dict()


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
@pytest.mark.parametrize("is_made_there", [False, True])
def test_layers_optimisers_generators_and_files(device, compile, is_made_there, tmp_path):
    home = device if is_made_there else "cpu"
    expected = train(compile, tmp_path / "state", "cpu", "cpu")
    result = train(compile, tmp_path / "state", home, device)
    assert all(x.device == home for name, x in result.items() if name != "lr")
    for name, value in expected.items():
        np.testing.assert_allclose(result[name], value, atol=1e-6)


def test_what_is_like_a_tensor_is_on_its_device(device, tmp_path):
    x = tape.ones(2, device=device)
    tape.save(tmp_path / "x", x)
    likes = tape.zeros_like(x), np.ones_like(x), tape.load(tmp_path / "x", like=x)
    assert [each.device for each in likes] == [device] * 3
    assert repr(x) == "Tensor(on it, shape=(2,), dtype=float64)"


def test_vmap_and_pickle(device):
    x = tape.asarray(X).to_device(device)
    np.testing.assert_allclose(tape.vmap(lambda row: row @ W)(x).numpy(), X @ W)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(x)).numpy(), X)


def test_a_compiled_function_is_one_op_on_a_device():
    device, f = Boxed(), tape.function(lambda x: tape.exp(x).sum())
    np.testing.assert_allclose(f(tape.asarray(X).to_device(device)).item(), np.exp(X).sum())
    assert device.log == ["Call"]


def test_a_device_cannot_see_later_changes_to_an_array(device):
    array = np.ones(3)
    y = tape.zeros(3).to_device(device) + array
    array[:] = 5
    assert y.tolist() == [1, 1, 1]


def test_mixing_devices_names_both():
    a, b = (tape.ones(2).to_device(Boxed(name)) for name in ("left", "right"))
    with pytest.raises(tape.DeviceError, match=r"left and right \(test_devices"):
        a + b
    with tape.device(a.device), pytest.raises(tape.DeviceError, match="left and right"):
        tape.exp(b)
    with pytest.raises(tape.DeviceError, match="no device 'gpu'"):
        a.to_device("gpu")


def test_a_device_that_gives_the_wrong_shape_is_caught():
    device = Boxed()
    device.get = lambda buffer: np.zeros(1)
    with pytest.raises(tape.DeviceError, match=r"float64\[1\] for a value of float64\[2\]"):
        tape.ones(2).to_device(device).numpy()


def test_async_returns_at_once_with_shape_and_dtype():
    go = threading.Event()
    held = tape.register_op("Held", lambda x: (go.wait(60), x)[1], infer=lambda x: x)
    with tape.Context({"a": Async()}), tape.device("a"):
        y = held(X).sum(0)
        assert (y.shape, y.dtype, go.is_set()) == ((4,), np.float64, False)
        go.set()
        np.testing.assert_allclose(y.numpy(), X.sum(0))


def test_an_async_failure_raises_at_the_next_read_with_its_own_line():
    device = Async()
    x = tape.asarray(X).to_device(device)
    with tape.GradientTape() as t:
        t.watch(x)
        bad = x[np.array([9])] + 1
    with pytest.raises(tape.IndexingError) as caught:
        x.numpy()
    assert caught.value.location == t.records[0].location
    assert (x + 1).numpy()[0, 0] == X[0, 0] + 1
    with pytest.raises(tape.IndexingError):
        bad.numpy()
    device.wait()
    device.close()
    with pytest.raises(tape.DeviceError, match="closed"):
        x + 1


def test_parallel_components():
    both = Parallel([Boxed(), Boxed()])
    x = both.pack([1.0, 2.0])
    assert [part.item() for part in both.unpack(x * x)] == [1, 4]
    assert [part.item() for part in both.unpack(both.all_reduce(x))] == [3, 3]
    assert tuple(part.device for part in both.unpack(both.replicate(1.0))) == both.devices
    with pytest.raises(tape.DeviceError, match="components of this value differ"):
        x.item()
    with pytest.raises(tape.ShapeError):
        both.pack([X, W])


def test_data_parallel_gradients_are_summed():
    both = Parallel([Async(), "cpu"])

    def sharded(w):
        return both.all_reduce(np.sin(both.pack([X[:3], X[3:]]) @ w).sum()).to_device("cpu")

    np.testing.assert_allclose(tape.grad(sharded)(W), X.T @ np.cos(X @ W))


def test_a_replicated_target_counts_once():
    both = Parallel([Boxed(), "cpu"])
    x = both.replicate(X)
    for transform in tape.grad, tape.hessian, lambda f: tape.function(tape.grad(f)):
        np.testing.assert_allclose(transform(plain_loss)(W, x), transform(plain_loss)(W, X))
    for transform in tape.jacobian, lambda f: lambda w: tape.vjp(f, w)[1](np.ones(6)):
        expected = transform(lambda w: X @ w)(np.ones(4))
        np.testing.assert_allclose(transform(lambda w: x[:, :4] @ w)(np.ones(4)), expected)
    np.testing.assert_allclose(tape.jacobian(lambda w: x[:2] @ w)(np.ones(4)), X[:2])
    np.testing.assert_allclose(tape.grad(plain_loss, 1)(W, x), tape.grad(plain_loss, 1)(W, X))
    with pytest.raises(tape.DeviceError, match="only some sources"):
        tape.grad(plain_loss, (0, 1))(W, x)


def test_packed_components_all_count_even_if_they_are_equal():
    both = Parallel([Boxed(), "cpu"])
    assert tape.grad(lambda w: both.pack([2.0, 2.0]) * w)(1.0) == 4
    assert tape.grad(lambda w: both.all_reduce(both.pack([2.0, 2.0]) * w))(1.0) == 4


@pytest.mark.parametrize("placement", ["silent", "warn", "error"])
def test_placement(placement, recwarn):
    with tape.Context({"d": Boxed()}, placement=placement):
        x = tape.asarray(X).to_device("d") * 2.0
        if placement == "error":
            with pytest.raises(tape.DeviceError, match=r"MatMul copies float64\[4, 3\]"):
                x @ W
        else:
            x @ W
    assert [w.category for w in recwarn] == [tape.PlacementWarning] * (placement == "warn")


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_layers_make_their_constants_beside_their_input(wrap):
    device = Boxed()
    with tape.device(device):
        gru, lstm = nn.GRU(4, 2, rng=0), nn.LSTM(2, 2, rng=0)

    def layers(x):
        return nn.resize(x, 3), nn.resize(x, 9, "nearest"), lstm(gru(x)[0])[0]

    x = tape.Variable(tape.asarray(X[None]).to_device(device))
    with tape.Context(placement="error"):
        results = wrap(lambda: layers(x))()
    assert all(y.device is device for y in results)
    np.testing.assert_allclose(results[0], nn.resize(X[None], 3))


def test_contexts_are_isolated_and_release_what_they_own():
    f, before = tape.function(lambda x: x + 1), tape.get_num_threads()
    with tape.Context({"a": Async()}, num_threads=1) as context:
        f.register("Increment")
        assert (tape.Context.current(), tape.get_num_threads()) == (context, 1)
        assert tape.ones(1 << 20).to_device("a").sum().item() == 1 << 20
        with tape.Context(), pytest.raises(tape.RegistryError):
            tape.execute("Increment", 1.0)
        assert tape.execute("Increment", tape.ones(1 << 20)).sum().item() == 1 << 21
        (worker,) = context.devices["a"]._queue._threads
    assert not worker.is_alive()
    assert (tape.get_num_threads(), tape.metrics()["pool_idle_bytes"]) == (before, 0)
    with pytest.raises(tape.DeviceError):
        tape.ones(1).to_device("a")


@pytest.mark.parametrize(
    ("kind", "devices"), [(Parallel, "cpu"), (Parallel, []), (tape.Context, [Boxed()])]
)
def test_devices_in_the_wrong_container(kind, devices):
    with pytest.raises(tape.ArgumentError, match=r"a (list|dict)"):
        kind(devices)
