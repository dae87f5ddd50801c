"""Schedules and moving averages: their values, their traces and their state."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape import optim
from tape.jit.function import counts

COSINE = [0.1 + 0.9 * (1 + math.cos(math.pi * k / 4)) / 2 for k in range(5)]
CASES = {
    "warm_up": (optim.warm_up(4), [0.25, 0.5, 0.75, 1, 1, 1, 1, 1]),
    "cosine": (optim.cosine_decay(6, warm_up=2, final=0.1), [0.5, 1, *COSINE, 0.1]),
    "step": (optim.step_decay(3, 0.5), [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25]),
}
METRICS = [5, 4, 4, 3.9999, 4, 3, math.nan, 3, 3, 3, 3, 3, 3]


@pytest.mark.parametrize(("schedule", "factors"), CASES.values(), ids=CASES)
def test_a_schedule_takes_one_trace_and_resumes(schedule, factors, tmp_path):
    w, moves, path = tape.Variable(0.0), [], tmp_path / "opt"
    for is_resumed in False, True:
        opt = optim.SGD(w, 2.0, schedule=schedule)
        if is_resumed:
            opt.load_state_dict(tape.load(path))
        step, before = tape.function(opt.step), counts["traces"]
        for _ in range(4):
            rate, start = opt.scheduled_lr, w.item()
            step(-1.0)
            moves.append((rate, w.item() - start))
        assert counts["traces"] == before + 1
        tape.save(path, opt)
    assert_allclose(np.transpose(moves) / 2, [factors] * 2)


@pytest.mark.parametrize("name", CASES)
def test_schedules_against_pytorch(name):
    torch = pytest.importorskip("torch")
    kinds, opt = torch.optim.lr_scheduler, torch.optim.SGD([torch.zeros(1)], 1.0)
    if name == "cosine":
        parts = [kinds.LinearLR(opt, 0.5, total_iters=1), kinds.CosineAnnealingLR(opt, 4, 0.1)]
        theirs = kinds.SequentialLR(opt, parts, [2])
    else:
        theirs = kinds.StepLR(opt, 3, 0.5) if name == "step" else kinds.LinearLR(opt, 0.25, 1, 3)
    for step in range(7):
        assert CASES[name][0](step).item() == pytest.approx(theirs.get_last_lr()[0])
        opt.step()
        theirs.step()


def plateau_rates(mode, compile=lambda f: f):
    opt, rates, saved = optim.SGD(tape.Variable(0.0), 8.0), [], None
    for metrics in METRICS[:4], METRICS[4:]:
        plateau = optim.ReduceOnPlateau(opt, factor=0.5, patience=2, min_lr=1.5, mode=mode)
        plateau.load_state_dict(saved or plateau.state_dict())
        step = compile(plateau.step)
        for metric in metrics:
            step(float(metric if mode == "min" else 10 - metric))
            rates.append(opt.lr)
        saved = plateau.state_dict()
    return rates


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_plateau(mode, compile):
    assert plateau_rates(mode, compile) == [8] * 4 + [4] * 4 + [2] * 3 + [1.5] * 2


def test_a_plateau_against_pytorch():
    torch = pytest.importorskip("torch")
    opt = torch.optim.SGD([torch.zeros(1)], 8.0)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(opt, factor=0.5, patience=2, min_lr=1.5)
    assert plateau_rates("min") == [theirs.step(x) or theirs.get_last_lr()[0] for x in METRICS]


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
def test_a_moving_average(compile):
    w = tape.Variable(np.float16(100))
    average = optim.MovingAverage({"w": w}, 0.75)
    step = compile(lambda value: (w.assign(value), average.update()))
    step(4.0), step(8.0)
    resumed = optim.MovingAverage({"w": w}, 0.75)
    resumed.load_state_dict(average.state_dict())
    resumed.update()
    assert (resumed.values()["w"].item(), resumed.values()["w"].dtype) == (5.75, np.float16)
    with pytest.raises(KeyError), average.applied():
        assert w.item() == 5
        raise KeyError
    assert w.item() == 8


def test_a_moving_average_against_pytorch():
    torch = pytest.importorskip("torch")
    swa, layer, w = torch.optim.swa_utils, torch.nn.PReLU(3), tape.Variable(np.zeros(3, "f"))
    theirs = swa.AveragedModel(layer, multi_avg_fn=swa.get_ema_multi_avg_fn(0.9))
    ours = optim.MovingAverage(w, 0.9)
    for value in np.random.default_rng(0).random((5, 3), np.float32):
        layer.load_state_dict({"weight": torch.tensor(w.assign(value).numpy())})
        theirs.update_parameters(layer)
        ours.update()
    assert_allclose(ours.values(), theirs.module.weight.detach(), 1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda w: optim.warm_up(0),
        lambda w: optim.cosine_decay(5, warm_up=5),
        lambda w: optim.step_decay(2.5),
        lambda w: optim.SGD(w, schedule=0.5),
        lambda w: optim.SGD(w, schedule=lambda step: [1, 2]).step(1.0),
        lambda w: optim.ReduceOnPlateau(w),
        lambda w: optim.ReduceOnPlateau(optim.SGD(w)).step([1.0, 2.0]),
        lambda w: optim.MovingAverage(w, 1.0),
    ],
)
def test_bad_settings(make):
    with pytest.raises(tape.TapeError):
        make(tape.Variable(1.0))
