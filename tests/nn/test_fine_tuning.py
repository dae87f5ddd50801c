"""Freezing by name, replacing layers, loading in part, and changing the dtype."""

import numpy as np
import pytest

import tape
from tape import nn


@pytest.fixture
def model():
    body = nn.Sequential(nn.Linear(2, 3, rng=0), nn.BatchNorm(3), nn.Dropout(rng=0))
    return nn.Sequential(body, nn.Linear(3, 1, rng=1))


def trained(model):
    return " ".join(model.named_variables())


def test_freezing_by_names_and_patterns(model):
    assert trained(model.freeze("0.0", "*.bias")) == "0.1.weight 1.weight"
    assert trained(model.freeze()) == ""
    model[1].unfreeze()
    assert trained(model.unfreeze("0.1")) == "0.1.weight 0.1.bias 1.weight 1.bias"
    assert len(model.state_dict()) == 10


def test_frozen_takes_dotted_names_and_a_part_of_one_can_be_freed(model):
    model.frozen = ["0.0", "1.bias"]
    assert trained(model) == "0.1.weight 0.1.bias 1.weight"
    assert trained(model.unfreeze("0.0.bias")) == "0.0.bias 0.1.weight 0.1.bias 1.weight"
    model.frozen = ["0.7"]
    with pytest.raises(tape.ArgumentError, match=r"no '0\.7' to keep frozen"):
        model.variables()


@pytest.mark.parametrize("name", ["0.0.w", "2", ["1"]])
def test_a_bad_name_freezes_nothing(model, name):
    with pytest.raises(tape.ArgumentError):
        model.freeze("1", name)
    assert len(model.variables()) == 6


def test_a_new_head_is_trained_and_a_compiled_call_follows_it(model):
    forward, x = tape.function(model.freeze().eval()), np.ones((4, 2), np.float32)
    assert forward(x).shape == (4, 1)
    model[-1] = nn.Linear(3, 5)
    assert (trained(model), forward(x).shape) == ("1.weight 1.bias", (4, 5))
    with pytest.raises(tape.ArgumentError, match="not a module"):
        model[0] = nn.Linear


def test_loading_in_part_reports_the_rest(model):
    given = {"0.0.weight": np.ones((3, 2)), "1.bias": np.array([7.0]), "old.bias": np.zeros(1)}
    missing, unused = model.load_state_dict(given, strict=False)
    statistics = ["0.1.running_mean", "0.1.running_var"]
    assert missing == ["0.0.bias", "0.1.weight", "0.1.bias", *statistics, "1.weight"]
    assert (unused, model[1].bias.item()) == (["old.bias"], 7)
    with pytest.raises(tape.CheckpointError, match=r"'1\.weight' in the state has the shape"):
        model.load_state_dict({"1.bias": np.zeros(1), "1.weight": np.ones(9)}, strict=False)
    assert model[1].bias.item() == 7


def test_astype_copies_and_keeps_ties_freezing_and_statistics(model):
    pytest.importorskip("ml_dtypes")
    model.tied = model[1].weight
    wide, narrow = model.freeze("1.bias").astype(float), model.astype(tape.bfloat16)
    assert wide.tied is wide[1].weight and trained(wide) == trained(model)
    dtypes = [x[0][1].weight.dtype.name for x in (model, wide, narrow)]
    assert dtypes == ["float32", "float64", "bfloat16"]
    assert (narrow.variables(), narrow[0][1].running_var.dtype) == ([], np.float32)
    x = np.ones((4, 2), np.float32)
    np.testing.assert_allclose(narrow.eval()(x), model.eval()(x), atol=0.02)


def test_per_example_gradients_through_batch_norm_name_the_cure(model):
    slopes = tape.vmap(
        tape.grad(lambda values, x: model.with_variables(values)(x).sum()), (None, 0)
    )
    x = np.ones((4, 2), np.float32)
    with pytest.raises(tape.TapeError, match=r"BatchNorm.*Call eval\(\)"):
        slopes(model.variables(), x)
    model.eval()
    assert slopes(model.variables(), x)[0].shape == (4, 3, 2)
