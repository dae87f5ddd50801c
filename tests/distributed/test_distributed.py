"""Real worker processes, on a cluster that listens on the loopback address only."""

import contextlib
import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from distributed import Client, LocalCluster, Lock

import tape
from tape.devices import Async, Parallel

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import a test

RNG = np.random.default_rng(0)
X, Y, W = RNG.standard_normal((60, 4)), RNG.integers(0, 3, 60), RNG.standard_normal((4, 3))
SHARDS = [(X[i : i + 6], Y[i : i + 6]) for i in range(0, 60, 6)]


@pytest.fixture(scope="module")
def shared_client():
    private = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=private,
            silence_logs=50,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(shared_client):
    shared_client.wait_for_workers(2, timeout=120)
    return shared_client


def loss(params, shard):
    x, labels = shard
    return tape.nn.cross_entropy(np.tanh(x @ params["w"]) * params["scale"], labels)


def descend(value_and_grad, between=lambda step: None):
    params, curve = {"w": W, "scale": 2.0}, []
    for step in range(6):
        between(step)
        value, gradients = value_and_grad(params)
        params = {name: params[name] - 0.05 * gradients[name] for name in params}
        curve.append(value)
    return np.concatenate([curve, params["w"].ravel()])


def test_the_sum_over_shards_is_one_processs_and_each_worker_traces_once(client):
    before = client.run(tape.metrics)
    shards = [*SHARDS[:-1], client.submit(lambda: SHARDS[-1])]
    result = descend(tape.distributed.value_and_grad(loss, client, shards))
    expected = descend(tape.value_and_grad(lambda p: sum(loss(p, shard) for shard in SHARDS)))
    np.testing.assert_allclose(result, expected, rtol=1e-12)
    traces = [now["traces"] - before[at]["traces"] for at, now in client.run(tape.metrics).items()]
    assert set(traces) <= {1, 2}  # a second when the scale turns from a float into an array


def test_a_worker_dies_in_mid_step_and_another_joins(client, tmp_path):
    fuse = tmp_path / "fuse"

    def explode(x):
        with contextlib.suppress(FileNotFoundError):
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    bomb = tape.register_op("Bomb", explode, infer=lambda x: x)
    step = tape.distributed.value_and_grad(lambda p, s: loss(p, (bomb(s[0]), s[1])), client, SHARDS)
    calm, workers = descend(step), {*client.nthreads()}

    def trouble(step):
        if step == 2:
            fuse.touch()
        if step == 4:
            client.cluster.scale(3)
            client.wait_for_workers(3, timeout=120)

    np.testing.assert_array_equal(descend(step, trouble), calm)
    assert len(workers - {*client.nthreads()}) == 1
    assert all(client.has_what().values())


def test_an_error_on_a_worker_is_raised_here(client):
    step = tape.distributed.value_and_grad(loss, client, [(X, Y + 5)])
    with pytest.raises(tape.IndexingError, match=r"label .*test_distributed\.py"):
        step({"w": W, "scale": 1.0})
    with pytest.raises(tape.DTypeError, match="scale"):
        step({"w": W, "scale": 1})


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
def test_a_tape_here_differentiates_through_a_worker(client, compile):
    worker = tape.distributed.Worker(client, next(iter(client.nthreads())))

    def f(w, device):
        hidden = compile(lambda x, w: np.tanh(x @ w) * 2.0)(tape.asarray(X).to_device(device), w)
        assert hidden.device == device
        return hidden[hidden > 0].mean()

    np.testing.assert_allclose(tape.grad(f)(W, worker), tape.grad(f)(W, "cpu"))


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
def test_one_program_has_the_same_gradients_on_every_kind_of_device(client, compile):
    class Custom(tape.Device):
        pass

    def program(w, x):
        with tape.GradientTape() as t:
            value = loss({"w": w, "scale": 2.0}, (x, Y))
        return t.gradient(value, w)

    workers = [tape.distributed.Worker(client, at) for at in client.nthreads()]
    devices = {"custom": Custom(), "async": Async(), "worker": workers[0]}
    with tape.Context(devices | {"parallel": Parallel(workers)}) as context:
        expected = program(tape.Variable(W), X)
        for device in context.devices:
            run, x = compile(program), tape.asarray(X, device=device)
            np.testing.assert_allclose(run(tape.Variable(W), x), expected, atol=1e-14)
            with tape.device(device):
                np.testing.assert_allclose(run(tape.Variable(W), X), expected, atol=1e-14)


def test_a_module_trains_over_shards(client):
    model = tape.nn.Linear(4, 3, rng=0, dtype=float)

    def error(params, shard):
        return tape.nn.cross_entropy(model.with_variables(params)(shard[0]), shard[1])

    with tape.GradientTape() as t:
        total = sum(tape.nn.cross_entropy(model(x), labels) for x, labels in SHARDS)
    _, gradients = tape.distributed.value_and_grad(error, client, SHARDS)(model.variables())
    for result, expected in zip(gradients, t.gradient(total, model.variables()), strict=True):
        np.testing.assert_allclose(result, expected)
    forgetful = tape.distributed.value_and_grad(lambda _, s: model(s[0]).sum(), client, SHARDS)
    with pytest.warns(UserWarning, match="with_variables"):
        forgetful(model.variables())


def test_a_lost_worker_is_named_and_the_others_and_variables_go_on(client):
    lost, other = (tape.distributed.Worker(client, at) for at in [*client.nthreads()][:2])
    values = [tape.exp(tape.zeros(3).to_device(worker)) for worker in (lost, other)]
    variable = tape.distributed.Variable(client, "survivor", [1.0, 2.0])
    os.kill(client.run(os.getpid)[lost.address], signal.SIGKILL)
    with pytest.raises(tape.DeviceError, match=lost.address):
        (values[0] + 1).numpy()
    assert (values[1] + 1).tolist() == [2, 2, 2]
    assert variable.read().tolist() == [1, 2]


def test_clients_update_a_named_variable_atomically(client):
    counter = tape.distributed.Variable(client, "counter", np.zeros(2, np.float32))
    with Client(client.scheduler.address, set_as_default=False) as second:
        opened = tape.distributed.Variable(second, "counter")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda variable: variable.assign_add(1.0), [counter, opened] * 10))
        with pytest.raises(tape.ShapeError):
            opened.assign(np.ones(3))
        np.testing.assert_array_equal(opened.read().numpy(), np.float32([20, 20]), strict=True)
        counter.delete()
        with pytest.raises(tape.RegistryError, match="counter"):
            opened.read()


def test_an_update_that_loses_its_lease_is_not_lost_and_no_lock_is_left(client):
    shared, seen = tape.distributed.Variable(client, "leased", 0.0), []

    def expire(dask_scheduler):
        leases = dask_scheduler.extensions["semaphores"]
        for name, held in leases.leases.items():
            for lease in [*held]:
                leases._release_value(name, lease)

    def stalling(value):
        seen.append(value.item())
        if len(seen) == 1:
            client.run_on_scheduler(expire)
            shared.assign_add(10.0)
        return value + 1

    assert (shared.update(stalling).item(), seen) == (11, [0, 10])
    for _ in range(20):
        shared.assign_add(1.0)
    shared.read()
    gc.collect()
    assert sum(type(x) is Lock for x in gc.get_objects()) <= 2


def test_a_step_waits_out_a_cluster_without_workers(client):
    step = tape.distributed.value_and_grad(loss, client, SHARDS)
    calm = descend(step)
    client.cluster.scale(0)
    while client.nthreads():
        time.sleep(0.05)
    threading.Timer(1, client.cluster.scale, [2]).start()
    np.testing.assert_array_equal(descend(step), calm)
