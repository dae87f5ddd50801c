"""The optimisers, against their published updates in NumPy, and against PyTorch's."""

import copy

import numpy as np
import pytest

import tape
from tape import optim
from tape.jit.function import counts

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {"weight_decay": 0.1}),
]
each_case = pytest.mark.parametrize(("name", "settings"), CASES, ids=str)


def descend(name, w, gradients, rates, **settings):
    """Where a series of gradients leads `w`."""
    momentum, decay = settings.get("momentum", 0), settings.get("weight_decay", 0)
    alpha, eps = settings.get("alpha", 0.99), settings.get("eps", 1e-8)
    b1, b2 = settings.get("betas", (0.9, 0.999))
    m = v = t = 0
    for g, lr in zip(gradients, rates):
        if g is None:
            continue
        t += 1
        w, g = (w - lr * decay * w, g) if name == "AdamW" else (w, g + decay * w)
        if name == "SGD":
            m = momentum * m + g
            w = w - lr * (g + momentum * m if settings.get("nesterov") else m)
        elif name == "RMSprop":
            v = alpha * v + (1 - alpha) * abs(g) ** 2
            m = momentum * m + g / (np.sqrt(v) + eps)
            w = w - lr * m
        else:
            m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * abs(g) ** 2
            w = w - lr * m / (1 - b1**t) / (np.sqrt(v / (1 - b2**t)) + eps)
    return w


def fifty_steps():
    """Two starting values, and a rate and gradients for each step. The scalar joins in late."""
    rng = np.random.default_rng(0)
    gradients = [
        [rng.normal(size=(20, 16)), rng.normal(size=()) if i > 9 else None] for i in range(50)
    ]
    return (
        [rng.normal(size=(20, 16)), np.array(0.5)],
        np.geomspace(0.1, 0.01, 50).tolist(),
        gradients,
    )


def optimised(name, settings, compiled=False):
    starts, rates, gradients = fifty_steps()
    variables = [*map(tape.Variable, starts)]
    opt = getattr(optim, name)(variables, **settings)
    step = tape.function(opt.step) if compiled else opt.step
    for opt.lr, grads in zip(rates, gradients):
        step(grads)
    return variables


@each_case
@pytest.mark.parametrize("compiled", [False, True])
def test_fifty_steps(name, settings, compiled):
    starts, rates, gradients = fifty_steps()
    for variable, start, own in zip(optimised(name, settings, compiled), starts, zip(*gradients)):
        np.testing.assert_allclose(variable, descend(name, start, own, rates, **settings), 1e-10)


@each_case
def test_fifty_steps_against_pytorch(name, settings):
    torch = pytest.importorskip("torch")
    starts, rates, gradients = fifty_steps()
    theirs = [torch.tensor(start, requires_grad=True) for start in starts]
    opt = getattr(torch.optim, name)(theirs, **settings)
    for opt.param_groups[0]["lr"], grads in zip(rates, gradients):
        for parameter, grad in zip(theirs, grads):
            parameter.grad = None if grad is None else torch.tensor(grad)
        opt.step()
    for variable, parameter in zip(optimised(name, settings), theirs):
        np.testing.assert_allclose(variable, parameter.detach(), 1e-10)


@pytest.mark.parametrize(
    ("dtype", "unit", "tolerance"), [("f2", 1e-4, 1e-2), ("f4", 1, 1e-6), ("c16", 1 + 2j, 1e-12)]
)
def test_other_dtypes(dtype, unit, tolerance):
    gradients = (unit * np.array([[1, -2, 0], [3, 1, 0]])).astype(dtype)
    w = tape.Variable(np.ones(3, dtype))
    opt = optim.Adam(w, lr=0.1)
    for gradient in gradients:
        opt.step(gradient)
    expected = descend("Adam", np.ones(3), gradients.astype(type(unit * 1.0)), [0.1, 0.1])
    assert w.dtype == dtype
    np.testing.assert_allclose(w, expected, tolerance)


def test_a_compiled_step_follows_and_sets_the_rate_without_tracing_again():
    w = tape.Variable(np.float32(0))
    opt = optim.SGD({"w": w}, lr=8.0)

    @tape.function
    def step():
        opt.step({"w": -1.0})
        opt.lr = opt.lr / 2
        return w * opt.lr

    before = counts["traces"]
    step(), step()
    opt.lr = np.array(opt.lr + 0.5)
    assert step().dtype == np.float32
    assert (w.item(), opt.lr, counts["traces"] - before) == (8 + 4 + 2.5, 1.25, 1)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_whole_training_step_updates_in_place(compiled):
    model = tape.nn.Sequential(tape.nn.Embedding(128, 64, rng=0), tape.nn.Linear(64, 128, rng=1))
    opt, tokens = optim.AdamW(model.variables()), np.arange(9)

    def step():
        with tape.GradientTape() as t:
            loss = tape.nn.cross_entropy(model(tokens[:-1]), tokens[1:])
        opt.step(optim.clip_by_global_norm(t.gradient(loss, model.variables()), 1.0)[0])

    def addresses():
        values = [*model.state_dict().values(), *opt.state_dict().values()]
        return [np.asarray(x, copy=False).ctypes.data for x in values if x.ndim == 2]

    step = tape.function(step) if compiled else step
    step()
    before = addresses()
    step()
    assert addresses() == before

    kept = model.state_dict()["0.weight"]
    as_it_was = kept.numpy()
    step()
    np.testing.assert_array_equal(kept, as_it_was)
    assert not np.array_equal(model[0].weight, as_it_was)


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ([np.ones(3), np.ones(3)], r"gradients\[1\] has the shape \(3,\), not \(2,\)"),
        ([np.ones(3), 1.0], r"gradients\[1\] has the shape \(\)"),
        ([np.ones(3)], "structure"),
        ({"a": np.ones(3), "b": np.ones(2)}, "structure"),
        ([np.ones(3), "ones"], "numbers"),
        ([None, None], "no gradient"),
    ],
)
def test_a_bad_gradient_changes_nothing(gradients, message):
    variables = [tape.Variable(np.ones(3)), tape.Variable(np.ones(2))]
    opt = optim.Adam(variables)
    with pytest.raises(tape.TapeError, match=message):
        opt.step(gradients)
    assert all((variable == 1).all() for variable in variables)
    settings = "lr", "step_order", "module_order"
    assert not any(x.any() for name, x in opt.state_dict().items() if name not in settings)


def test_a_step_leaves_no_record_on_a_tape():
    w = tape.Variable([3.0])
    with tape.GradientTape() as t:
        optim.SGD([w], lr=1.0).step([np.ones(1)])
    assert (t.records, w.item()) == ([], 2.0)


def test_a_copy_trains_its_own_variables():
    w = tape.Variable(0.0)
    opt = optim.SGD(w, lr=1.0, momentum=0.5)
    opt.step(1.0)
    other_w, other = copy.deepcopy((w, opt))
    other.step(1.0)
    assert (w.item(), other_w.item()) == (-1.0, -2.5)


@pytest.mark.parametrize(
    "make",
    [
        lambda w: optim.Adam([]),
        lambda w: optim.Adam([w, w]),
        lambda w: optim.Adam([tape.asarray(1.0)]),
        lambda w: optim.Adam([tape.Variable(1)]),
        lambda w: optim.Adam(tape.nn.Linear(1, 1)),
        lambda w: optim.Adam(w, lr=-1.0),
        lambda w: optim.Adam(w, lr=float("nan")),
        lambda w: optim.Adam(w, lr="1e-3"),
        lambda w: optim.Adam(w, betas=(0.9, 1.0)),
        lambda w: optim.Adam(w, betas=0.9),
        lambda w: optim.SGD(w, nesterov=True),
        lambda w: setattr(optim.SGD(w), "momentum", 0.9),
        lambda w: setattr(optim.SGD(w), "learning_rate", 0.1),
        lambda w: optim.clip_by_global_norm([w], 0.0),
    ],
)
def test_bad_settings(make):
    with pytest.raises(tape.TapeError):
        make(tape.Variable(1.0))


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
@pytest.mark.parametrize(("limit", "scale"), [(2.6, 0.2), (20.0, 1), (np.inf, 1)])
def test_clipping(compile, limit, scale):
    gradients = {"a": tape.asarray([3, 4], np.float32), "b": [None, np.array(12j)]}
    clipped, norm = compile(optim.clip_by_global_norm)(gradients, limit)
    assert (norm.item(), clipped["a"].dtype, clipped["b"][0]) == (13, np.float32, None)
    np.testing.assert_allclose(
        [*clipped["a"], clipped["b"][1]], np.array([3, 4, 12j]) * scale, 1e-6
    )


def test_clipping_zeros_and_gradients_whose_squares_overflow():
    assert optim.clip_by_global_norm(np.zeros(2), 1.0)[0].tolist() == [0, 0]
    clipped, _ = optim.clip_by_global_norm(np.array([3e25, 4e25], np.float32), 1.0)
    np.testing.assert_allclose(clipped, [0.6, 0.8], 1e-6)
