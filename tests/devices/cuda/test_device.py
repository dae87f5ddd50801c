"""The device as a user meets it: names, errors, training, memory and sharing."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
import train_classifier
import train_cnn

import tape
from tape import nn

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 3))


def test_importing_tape_imports_nothing_for_a_gpu():
    heavy = "cupy", "numba.cuda", "tape.kernels.cuda"
    code = f"import sys, tape; assert not [x for x in sys.modules if x.startswith({heavy})]"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_the_extra_the_error_names_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(tape.devices.Cuda, "_found", {})
    with pytest.raises(tape.MissingExtraError, match=r"numba-tape\[cuda\]"):
        tape.asarray(X, device="cuda")
    with pytest.raises(SystemExit):
        train_classifier.main(["--device", "cuda"])
    assert "numba-tape[cuda]" in capsys.readouterr().err


def test_without_a_driver_the_error_says_so(simulator, monkeypatch):
    def count():
        raise simulator.CUDARuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(simulator.runtime, "getDeviceCount", count)
    monkeypatch.setattr(tape.devices.Cuda, "_found", {})
    with pytest.raises(tape.DeviceError, match=r"InsufficientDriver \(test_device.py.*driver"):
        tape.devices.Cuda()


def test_a_gpu_is_one_device_by_any_name(gpu):
    assert {tape.ones(2, device=name).device for name in ("cuda", "cuda:0", gpu)} == {gpu}
    assert pickle.loads(pickle.dumps(gpu)) is gpu and repr(gpu) == "cuda:0"
    for name in "cuda:99", "cuda:-1", "cuda:", "cuda0":
        with pytest.raises(tape.DeviceError, match="there is no device"):
            tape.ones(2, device=name)
    for index in -1, 0.5, "0", True:
        with pytest.raises(tape.ArgumentError):
            tape.devices.Cuda(index)
    with tape.Context({"gpu": gpu}):
        x = tape.ones(2, device="gpu")
    assert (x + x).tolist() == [2, 2]


def test_two_gpus_do_not_mix(simulator):
    a, b = (tape.asarray(X, device=name) for name in ("cuda:0", "cuda:1"))
    with pytest.raises(tape.DeviceError, match="cuda:0 and cuda:1"):
        a + b
    gradient = tape.grad(lambda a: (a.to_device("cuda:1") * b).sum())(a)
    assert gradient.device is a.device and gradient.tolist() == X.tolist()


@pytest.mark.parametrize(
    "array",
    [
        X[::-1, ::2],
        np.broadcast_to(X[::-1], (2, 4, 3)).T,
        X.astype(np.longdouble),
        X.astype(np.float16),
        X + 1j,
        np.array(True),
        np.zeros((0, 2)),
        np.array([["a", "bc"], ["d", ""]], np.dtypes.StringDType()),
    ],
)
def test_any_array_goes_there_and_back(gpu, array):
    x = tape.asarray(array, copy=array.dtype.kind == "T").to_device(gpu)
    np.testing.assert_array_equal(x.T.numpy(), array.T, strict=True)
    np.testing.assert_array_equal(x.T.reshape(-1).numpy(), array.T.ravel(), strict=True)


def test_an_op_neither_waits_nor_copies_a_scalar_again(simulator):
    x = tape.asarray(X, device="cuda")
    nn.softmax(x.T[::-1] * 0.25 @ x)
    before = simulator.counts.copy()
    y = nn.softmax(x.T[::-1] * 0.25 @ x)
    assert (simulator.counts - before).keys() == {"launches", "products"}
    np.testing.assert_allclose(y.numpy(), nn.softmax(X.T[::-1] * 0.25 @ X))


def test_an_op_without_a_kernel_follows_the_placement_policy(gpu):
    x = tape.asarray(X[:3], device=gpu)

    def powers(x):
        return tape.fori_loop(0, 3, lambda i, y: y @ x, x) + 1

    for f in tape.linalg.expm, tape.function(powers):
        np.testing.assert_allclose(f(x).numpy(), f(X[:3]))
        assert f(x).device is gpu
        with tape.Context(placement="warn"), pytest.warns(tape.PlacementWarning) as caught:
            f(x)
        assert caught[0].filename == __file__
        with tape.Context(placement="error"), pytest.raises(tape.DeviceError, match="no kernel"):
            f(x)


def test_a_python_int_keeps_narrow_integers_here(gpu):
    x = tape.asarray([1, 200], np.uint8, device=gpu)
    with tape.Context(placement="error"):
        assert (x + 100).tolist() == [101, 44] and (x + 100).dtype == np.uint8
    assert (x < 300).tolist() == [True, True]
    with pytest.raises(tape.ArgumentError):
        x + 300


def test_bfloat16_is_widened_here(gpu):
    narrow = X.astype(pytest.importorskip("ml_dtypes").bfloat16)

    def f(x):
        return x + 1, x.T @ x, x[tape.arange(2, device=x.device)] * 2, x.T.astype("float32")

    x = tape.asarray(narrow, device=gpu)
    with tape.Context(placement="error"):
        results = f(x)
    for actual, expected in zip(results, f(tape.asarray(narrow))):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-6, strict=True)


def test_ties_and_zeros_have_the_cpus_gradients(gpu):
    def f(x):
        pooled = nn.max_pool2d(x.reshape(1, 2, 3, 1), 2, stride=1).sum()
        safe = tape.where(x > 0, tape.sqrt(x), 0).sum()
        return x.max() + tape.maximum(x, 0).sum() + abs(x).sum() + x.prod() + pooled + safe

    x = np.array([2.0, 2.0, 0.0, -1.0, 2.0, 1.0])
    np.testing.assert_allclose(tape.grad(f)(tape.asarray(x, device=gpu)).numpy(), tape.grad(f)(x))


def test_transforms_compose(gpu):
    def f(x):
        return tape.tanh(x * x[::-1]).sum()

    def both(x):
        return tape.vmap(tape.hessian(f))(x), tape.jvp(tape.checkpoint(f), (x,), (x,))[1]

    for run in both, tape.function(both):
        for actual, expected in zip(run(tape.asarray(X, device=gpu)), both(X)):
            assert actual.device is gpu
            np.testing.assert_allclose(actual.numpy(), expected, atol=1e-14)


def test_the_generator_draws_what_it_draws_on_the_cpu(gpu):
    def draws():
        rng = tape.random.Generator(7)
        return rng.random(5, "float32"), rng.random(3), rng.integers(-5, 9, 4), rng.permutation(9)

    with tape.Context(placement="error"), tape.device(gpu):
        results = draws()
    assert [(x.device, x.tolist()) for x in results] == [(gpu, x.tolist()) for x in draws()]


class Trainer:
    """A convolution, attention, dropout and Adam."""

    def __init__(self, device, compiled=True):
        rng = np.random.default_rng(1)
        with tape.device(device):
            self.model = nn.Sequential(
                nn.Conv2d(1, 2, 2, padding="same", rng=rng),
                lambda x: nn.max_pool2d(x, 2).reshape(2, 2, 2),
                nn.MultiHeadAttention(2, 1, rng=rng),
                lambda x: x.reshape(2, 4),
                nn.Dropout(0.25, rng=rng),
                nn.Linear(4, 3, rng=rng),
            )
        self.optimizer = tape.optim.Adam(self.model.variables(), 0.01, eps=1e-3)
        self.images = tape.asarray(rng.normal(size=(2, 2, 4, 1)), "float32", device=device)
        self.labels = tape.asarray([2, 0], device=device)
        self.update = tape.function(self._update) if compiled else self._update

    def _update(self, images, labels):
        with tape.GradientTape() as t:
            loss = nn.cross_entropy(self.model(images), labels)
        self.optimizer.step(t.gradient(loss, self.model.variables()))
        return loss

    def step(self):
        return self.update(self.images, self.labels).item()

    def state(self):
        values = [*self.model.state_dict().values(), *self.optimizer.state_dict().values()]
        return np.concatenate([x.numpy().ravel() for x in values], dtype=float)


@pytest.mark.parametrize("compiled", [False, True])
def test_training_stays_on_the_gpu_and_follows_the_cpu(gpu, compiled):
    here, there, steps = Trainer("cpu", False), Trainer(gpu, compiled), 3 if compiled else 1
    with tape.Context(placement="error"), warnings.catch_warnings(action="error"):
        losses = [there.step() for _ in range(steps)]
    np.testing.assert_allclose(losses, [here.step() for _ in range(steps)], 1e-5)
    np.testing.assert_allclose(there.state(), here.state(), 1e-4, 1e-6)


def test_a_compiled_call_replays_as_one_graph_wherever_its_arrays_lie(simulator):
    def f(w, x):
        return tape.grad(lambda w: tape.tanh(x[::-1] @ w).sum() ** 2)(w), x + 1

    compiled, kept = tape.function(f), []
    for turn in range(4):
        arrays = RNG.normal(size=(3, 2)), RNG.normal(size=(4, 3))
        inputs = [tape.asarray(x, device="cuda") for x in arrays]
        before = simulator.counts.copy()
        kept.append((inputs, compiled(*inputs), f(*arrays)))
        assert turn < 2 or simulator.counts - before == {"replays": 1}
    for _, results, expected in kept:
        for x, y in zip(results, expected):
            np.testing.assert_allclose(x.numpy(), y)


def test_a_block_and_a_call_of_many_inputs_replay_too(simulator):
    def f(xs):
        return tape.concat(xs[:2]).sum() * xs[2]

    compiled, ones = tape.function(f), [tape.ones(2, device="cuda") for _ in range(200)]
    for device in "cpu", "cuda":
        with tape.device(device):
            for _ in range(3):
                before = simulator.counts.copy()
                result = compiled(ones)
        assert simulator.counts - before == {"replays": 1} and result.tolist() == [4, 4]


def test_a_bad_index_raises_at_its_line_and_changes_no_variable(gpu):
    table = tape.Variable(tape.asarray(X, device=gpu))

    def update(rows):
        table.assign_sub(tape.grad(lambda x: x[rows].sum())(table))

    for run in update, tape.function(update):
        for _ in range(2):
            run(tape.asarray([1, -1], device=gpu))
        before = table.tolist()
        with pytest.raises(tape.IndexingError, match="index 1000000000 is out of range") as caught:
            run(tape.asarray([1, 10**9], device=gpu))
        assert caught.value.location.lineno == update.__code__.co_firstlineno + 1
        assert table.tolist() == before
    with pytest.raises(tape.IndexingError):
        tape.zeros((0, 2), device=gpu)[np.array([0])]


def test_a_singular_matrix_raises(gpu):
    singular = tape.asarray([[1.0, 2.0], [0.0, 0.0]], device=gpu)
    for solve in tape.linalg.solve, tape.linalg.solve_triangular:
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            solve(singular, singular)


def test_too_large_a_result_is_a_memory_error(gpu, request):
    if "simulator" in request.fixturenames:
        state = request.getfixturevalue("simulator").state
        request.getfixturevalue("monkeypatch").setattr(state, "limit", 1 << 30)
    with pytest.raises(MemoryError, match=r"cuda:0 is out of memory.*test_device.py"):
        tape.ones((1 << 20, 1 << 20), device=gpu) + 1
    assert (tape.ones(2, device=gpu) + 1).tolist() == [2, 2]


def test_running_out_of_memory_at_any_point_changes_no_variable(simulator, monkeypatch):
    variables = [tape.Variable(tape.asarray(X, device="cuda")) for _ in range(2)]
    optimizer = tape.optim.Adam(variables)

    def state():
        return [x.tolist() for x in (*variables, *optimizer.state_dict().values())]

    for _ in range(3):  # a first run, a capture and a replay
        before = state()
        variables[0].device.close()
        gc.collect()
        for room in range(0, 10_000, 64):
            monkeypatch.setattr(simulator.state, "limit", simulator.Memory.used + room)
            try:
                optimizer.step(variables)
                break
            except MemoryError:
                assert state() == before
        assert room and state() != before


def test_a_compiled_function_gives_its_memory_back(simulator):
    x = tape.ones((16, 16), device="cuda") + 1

    def run():
        f = tape.function(lambda x: tape.tanh(x @ x) @ x)
        for _ in range(2):
            f(x)

    run()
    gc.collect()
    used = simulator.Memory.used
    run()
    gc.collect()
    assert simulator.Memory.used == used


def test_calls_of_many_sizes_share_one_scratch_block(simulator):
    def f(x):
        return (tape.tanh(x @ x.T) @ x).sum()

    def held_after(sizes):
        compiled, gpu = tape.function(f), tape.devices.Cuda()
        gpu.close()
        for size in sizes:
            x = RNG.normal(size=(size, 1))
            np.testing.assert_allclose(compiled(tape.asarray(x, device=gpu)).item(), f(x))
        gc.collect()
        used = simulator.Memory.used
        gpu.close()
        return used - simulator.Memory.used

    # The block moves as it grows, from under the graph that has been captured for 9.
    assert held_after([9, 9, 9, 10, 10, 12, 12, 9, 9]) == held_after([12]) >= 12 * 12 * 8


def test_the_scratch_block_gives_way_when_memory_runs_out(simulator, monkeypatch):
    x, f = tape.asarray(X, device="cuda"), tape.function(lambda x: tape.tanh(x @ x.T) @ x)
    f(x)
    gc.collect()
    monkeypatch.setattr(simulator.state, "limit", simulator.Memory.used)
    np.testing.assert_array_equal((-x).numpy(), -X)


@pytest.mark.parametrize(
    "status",
    [
        "cudaErrorMemoryAllocation: out of memory",
        "CUDA_ERROR_OUT_OF_MEMORY: out of memory",
        "CUSOLVER_STATUS_ALLOC_FAILED",
        "CUFFT_ALLOC_FAILED",
    ],
)
def test_a_library_that_runs_out_of_memory_raises_a_memory_error(simulator, monkeypatch, status):
    def fail(*args):
        raise RuntimeError(status)

    monkeypatch.setattr(simulator.cupy.linalg, "solve", fail)
    x = tape.asarray(X[:3], device="cuda")
    with pytest.raises(MemoryError, match=f"cuda:0 is out of memory: {status}"):
        tape.linalg.solve(x, x)


def test_threads_share_a_compiled_function(gpu):
    f, results = tape.function(lambda x: (x @ x.T + 1) @ x), {}

    def work(scale):
        results[scale] = [f(tape.asarray(X * scale, device=gpu)).numpy() for _ in range(3)]

    threads = [threading.Thread(target=work, args=(scale,)) for scale in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for scale in range(3):
        np.testing.assert_allclose(results[scale], [f(X * scale)] * 3)


def test_saving_and_loading(gpu, tmp_path):
    with tape.device(gpu):
        first, second = nn.Linear(2, 3, rng=1), nn.Linear(2, 3, rng=2)
    tape.save(tmp_path / "model", first)
    second.load_state_dict(tape.load(tmp_path / "model", like=second))
    assert second.weight.device is gpu and second.weight.tolist() == first.weight.tolist()


def test_dlpack_shares_memory_with_cupy(gpu):
    import cupy

    theirs = cupy.asarray(X)
    x = tape.from_dlpack(theirs)
    assert x.device is gpu and x.__dlpack_device__() == (2, 0)
    assert cupy.from_dlpack(x.T).data.ptr == theirs.data.ptr
    assert cupy.from_dlpack(tape.from_dlpack(theirs, copy=True)).data.ptr != theirs.data.ptr
    np.testing.assert_array_equal(cupy.asnumpy(cupy.from_dlpack((x + 1)[::-1])), X[::-1] + 1)
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), X)
    with pytest.raises(BufferError):
        x[::-1].__dlpack__(copy=False)
    with pytest.raises(tape.ConversionError):
        tape.grad(cupy.from_dlpack)(x)


def test_dlpack_waits_for_the_stream_that_makes_an_array(simulator):
    theirs = simulator.cupy.asarray(X)
    with simulator.Stream(non_blocking=True) as stream:
        stream.submit(lambda: theirs.host.fill(7))
        assert (tape.from_dlpack(theirs) + 1).min().item() == 8


def test_dlpack_shares_bfloat16(gpu):
    import cupy

    narrow = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    back = tape.from_dlpack(cupy.from_dlpack(tape.asarray(narrow, device=gpu)))
    np.testing.assert_array_equal(back.numpy(), narrow, strict=True)


@pytest.mark.skipif(os.environ.get("TAPE_TEST_GPU") != "1", reason="it needs a real GPU")
def test_dlpack_shares_memory_with_pytorch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use a GPU")
    theirs = torch.tensor(X, device="cuda")
    x = tape.from_dlpack(theirs)
    assert torch.from_dlpack(x).data_ptr() == theirs.data_ptr()
    assert torch.equal(torch.from_dlpack(x + 1), theirs + 1)


@pytest.mark.parametrize("example", [train_classifier, train_cnn], ids=["demo", "cnn"])
def test_the_examples_take_a_device(gpu, example, tmp_path, monkeypatch, capsys):
    data = RNG.random((2, 4, 4), "float32"), np.arange(2)
    monkeypatch.setattr(example, "load_split", lambda folder, split: data)
    if example is train_cnn:  # its layers are too wide for the simulator
        conv, norm, linear = nn.Conv2d, nn.BatchNorm, nn.Linear
        monkeypatch.setattr(nn, "Conv2d", lambda a, b, *c, **d: conv(min(a, 2), 2, *c, **d))
        monkeypatch.setattr(nn, "BatchNorm", lambda size: norm(2))
        monkeypatch.setattr(nn, "Linear", lambda a, b, **options: linear(2, 2, **options))
        options = ["--epochs", "1", "--checkpoint", str(tmp_path / "cnn")]
    else:
        options = ["--steps", "2", "--hidden", "3"]
    prepared, prepare = set(), type(gpu)._prepare
    monkeypatch.setattr(
        type(gpu),
        "_prepare",
        lambda self, op, *rest: prepared.add(op.name) or prepare(self, op, *rest),
    )
    example.main(["--data", str(tmp_path), "--device", "cuda", *options])
    assert "Test accuracy" in capsys.readouterr().out and "Call" in prepared
