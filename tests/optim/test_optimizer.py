"""Groups, and optimisers of the user's own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape import optim
from tests.optim.test_methods import descend

GRADIENTS = np.random.default_rng(0).normal(size=(6, 3, 4))
SETTINGS = [{}, {"lr": 0.3, "momentum": 0.5}, {"weight_decay": 0.0}]


def grouped():
    variables = [tape.Variable(np.ones(4)) for _ in SETTINGS]
    groups = [{"variables": [x], **own} for x, own in zip(variables, SETTINGS) if own]
    opt = optim.SGD(variables, 0.1, weight_decay=0.2, groups=groups)
    for gradients in GRADIENTS:
        opt.step([*gradients])
        opt.lr /= 2
    return variables, opt


def test_each_group_has_its_settings_and_follows_the_rate_in_proportion():
    variables, opt = grouped()
    for index, (x, own) in enumerate(zip(variables, SETTINGS)):
        own = {"lr": 0.1, "weight_decay": 0.2} | own
        rates = own.pop("lr") / 2 ** np.arange(6)
        assert_allclose(x, descend("SGD", np.ones(4), GRADIENTS[:, index], rates, **own))
    assert [name for name in opt.state_dict() if "velocity" in name] == ["velocity.1"]


def test_groups_against_pytorch():
    torch = pytest.importorskip("torch")
    theirs = [torch.ones(4, dtype=float, requires_grad=True) for _ in SETTINGS]
    groups = [{"params": [x], **own} for x, own in zip(theirs, SETTINGS)]
    opt = torch.optim.SGD(groups, 0.1, weight_decay=0.2)
    halving = torch.optim.lr_scheduler.ExponentialLR(opt, 0.5)
    for gradients in GRADIENTS:
        for x, gradient in zip(theirs, gradients):
            x.grad = torch.tensor(gradient)
        opt.step()
        halving.step()
    assert_allclose(tape.stack(grouped()[0]), torch.stack(theirs).detach())


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda w: [{"params": [w]}], '"variables"'),
        (lambda w: [{"variables": [w], "momentum": 0.9}], "unknown 'momentum'"),
        (lambda w: [{"variables": [w], "eps": -1}], "eps must be"),
        (lambda w: [{"variables": [w]}] * 2, "in an earlier group"),
        (lambda w: [{"variables": [tape.Variable(1.0)]}], "not the optimiser's"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(tape.ArgumentError, match=message):
        optim.Adam(w := tape.Variable(1.0), groups=groups(w))


class Adagrad(optim.Optimizer):
    slots = ("total",)

    def update(self, value, grad, state, lr, count):
        state["total"] += grad**2
        return value - lr / (1 + (count - 1) * self.decay) * grad / np.sqrt(state["total"])


@pytest.mark.parametrize("sparse", [False, True])
def test_one_s_own_compiles_resumes_and_takes_sparse_gradients(sparse):
    w, saved = tape.Variable(np.zeros((3, 4))), None
    for half in np.split(GRADIENTS, 2):
        opt = Adagrad(w, 0.1, decay=0.5)
        opt.load_state_dict(saved or opt.state_dict())
        for gradient in half:
            opt.step(optim.RowSparse(np.arange(3), gradient, w.shape) if sparse else gradient)
        saved = opt.state_dict()
    rates = 0.1 / (1 + 0.5 * np.arange(6))[:, None, None]
    assert_allclose(w, -(rates * GRADIENTS / np.sqrt((GRADIENTS**2).cumsum(0))).sum(0))


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda self, value, *_: None, "must give a value"),
        (lambda self, value, grad, state, *_: state.update(x=grad) or value, "its slots are"),
    ],
)
def test_a_wrong_update_is_explained(update, message):
    with pytest.raises(tape.TapeError, match=message):
        type("Mine", (optim.Optimizer,), {"update": update})(tape.Variable([1.0]), 1).step([1.0])


def test_listing_a_layer_s_variables_does_not_move_the_saved_state():
    def make(lists_a_layer):
        model = tape.nn.Sequential(tape.nn.Linear(3, 3), tape.nn.Linear(3, 3))
        variables = model.variables()
        if lists_a_layer:
            model[0].variables()
        return variables, optim.Adam(variables), optim.MovingAverage(variables)

    (variables, *firsts), (_, *seconds) = make(True), make(False)
    firsts[0].step([np.full(x.shape, i + 1.0) for i, x in enumerate(variables)])
    for first, second in zip(firsts, seconds):
        second.load_state_dict(first.state_dict())
        for name, value in first.state_dict().items():
            assert (second.state_dict()[name] == value).all(), name


def test_the_base_takes_a_weight_decay_and_slots_by_position():
    opt = optim.Optimizer([tape.Variable(1.0)], 0.1, 0.5, ["trace"])
    assert opt.weight_decay == 0.5 and "trace.0" in opt.state_dict()
    assert optim.Optimizer([tape.Variable(1.0)], 0.1).weight_decay == 0.0


def test_a_group_may_be_empty():
    w = tape.Variable(1.0)
    optim.SGD(w, 0.5, groups=[{"variables": [], "lr": 0.1}]).step(1.0)
    assert w == 0.5
