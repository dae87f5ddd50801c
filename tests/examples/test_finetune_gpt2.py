"""A tiny random GPT-2 in a folder, against NumPy, and through the whole example."""

import json
import signal

import gpt2_adapters
import gpt2_model
import gpt2_sampling
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import tape
from tape.jit.function import counts
from tests.test_docs import arguments_of

pytest.importorskip("ml_dtypes")
tokenizers = pytest.importorskip("tokenizers")
import finetune_gpt2  # noqa: E402

TEXT = "the café sat on the mat\n" * 20
CONFIG = {
    "n_embd": 16,
    "n_head": 2,
    "n_layer": 2,
    "n_positions": 8,
    "vocab_size": 256,
    "layer_norm_epsilon": 1e-5,
    "attn_pdrop": 0.1,
    "embd_pdrop": 0.1,
    "resid_pdrop": 0.1,
}


def random_weights(seed):
    """In the hub's layout."""
    shapes = {"wte.weight": (256, 16), "wpe.weight": (8, 16), "ln_f.weight": 16, "ln_f.bias": 16}
    block = {"ln_1": (16,), "attn.c_attn": (16, 48), "attn.c_proj": (16, 16)}
    block |= {"ln_2": (16,), "mlp.c_fc": (16, 64), "mlp.c_proj": (64, 16)}
    for layer in range(2):
        for name, shape in block.items():
            shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1]}
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}


def reference_loss(w, tokens):
    def norm(x, name):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return unit * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens[:, :-1]] + w["wpe.weight"]
    for h in "h.0", "h.1":
        parts = np.split(dense(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn"), 6, -1)
        heads = [
            softmax(np.where(np.tri(8), q @ k.mT / np.sqrt(8), -np.inf), axis=-1) @ v
            for q, k, v in (parts[0::2], parts[1::2])
        ]
        x = x + dense(np.concatenate(heads, -1), f"{h}.attn.c_proj")
        u = dense(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        u = u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3)))
        x = x + dense(u, f"{h}.mlp.c_proj")
    logs = log_softmax(norm(x, "ln_f") @ w["wte.weight"].T, axis=-1)
    return -np.take_along_axis(logs, tokens[:, 1:, None], -1).mean()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A model whose tokens are bytes, and a text."""
    monkeypatch.chdir(tmp_path)
    weights = random_weights(0) | {"h.0.attn.bias": np.tri(8)}
    tape.save("model.safetensors", {"transformer": weights})
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    bytewise = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary = {letter: index for index, letter in enumerate(sorted(bytewise.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = bytewise, tokenizers.decoders.ByteLevel()
    tokenizer.save("tokenizer.json")
    (tmp_path / "text.txt").write_text(TEXT, "utf-8")
    return tmp_path


def run(*arguments):
    options = ["text.txt", "--model", ".", "--length", 8, "--sample-length", 0, *arguments]
    finetune_gpt2.main([*map(str, options)])


def test_the_loss_and_every_gradient(folder):
    model, tokens = gpt2_model.load_pretrained(folder), np.arange(36).reshape(4, 9) ** 2 % 256

    @tape.function
    def differentiate(tokens):
        with tape.GradientTape() as t:
            loss = model.loss(tokens[:, :-1], tokens[:, 1:])
        return loss, t.gradient(loss, model.variables())

    model.eval()
    (loss, gradients), weights = differentiate(tokens), random_weights(0)
    assert loss == pytest.approx(reference_loss(weights, tokens), rel=1e-5)
    by_name = gpt2_model.from_hub_layout(dict(zip(model.named_variables(), gradients)))
    for name, line in random_weights(1).items():
        ends = [weights | {name: weights[name] + step * line} for step in (-1e-5, 1e-5)]
        low, high = (reference_loss(end, tokens) for end in ends)
        assert np.vdot(by_name[name], line) == pytest.approx((high - low) / 2e-5, 1e-3, 1e-6)


def test_it_learns_the_text(folder, capsys):
    sampling = "--sample-length", 17, "--temperature", 0.1
    run("--rank", 0, "--steps", 800, "--learning-rate", 0.02, *sampling)
    assert "the café sat on the mat\n" in capsys.readouterr().out


def test_the_checkpoint_holds_only_adapters_and_they_lower_the_loss(folder):
    run("--steps", 100, "--learning-rate", 0.02)
    saved = tape.load("text.checkpoint.safetensors")
    assert {name.split(".")[0] for name in saved} == {"adapters", "dropout", "optimizer", "step"}
    model, adapters = gpt2_adapters.with_adapters(gpt2_model.load_pretrained(folder), rank=8)
    tokens = np.reshape(finetune_gpt2.load_tokenizer(folder).encode(TEXT).ids[:90], (10, 9))
    before = model.eval().loss(tokens[:, :-1], tokens[:, 1:])
    adapters.load_state_dict({name: saved[f"adapters.{name}"] for name in adapters.state_dict()})
    assert model.loss(tokens[:, :-1], tokens[:, 1:]) < before - 0.5


def test_adapters_start_as_nothing_and_are_all_that_is_trained(folder):
    plain, tokens = gpt2_model.load_pretrained(folder).eval(), np.arange(18).reshape(2, 9)
    model, adapters = gpt2_adapters.with_adapters(plain, rank=2)
    assert {*model.variables()} == {*adapters.variables()}
    assert sum(x.size for x in adapters.state_dict().values()) == 2 * 2 * (64 + 32 + 80 + 80)
    assert model.wte.weight.dtype == model.h[0].mlp.c_fc.base.weight.dtype == tape.bfloat16
    loss = model.loss(tokens[:, :-1], tokens[:, 1:])
    assert loss == pytest.approx(reference_loss(random_weights(0), tokens), rel=1e-2)


def test_the_cache_gives_the_logits_of_the_whole_text_from_two_traces(folder):
    model, tokens = gpt2_model.load_pretrained(folder).eval(), np.arange(8) ** 2
    expected, sampler = model.logits(model(tokens[None]))[0], gpt2_sampling.Sampler(model, 8)
    before = counts["traces"]
    for positions in np.split(np.arange(8), range(3, 8)):
        logits = sampler.predict(tokens[positions], positions)
        np.testing.assert_allclose(logits, expected[positions[-1]], atol=1e-5)
    assert counts["traces"] - before <= 2


@pytest.mark.parametrize("rank", [0, 2])
def test_a_checkpoint_gives_the_rank(folder, capsys, rank):
    """Release 0.1 had no --rank, and saved the whole model."""
    run("--steps", 1, "--rank", rank)
    run("--steps", 2)
    assert "Resuming from step 1" in capsys.readouterr().out


def test_the_manuals_command(folder, capsys):
    (folder / "my.txt").write_text(TEXT, "utf-8")
    finetune_gpt2.main([*arguments_of("finetune_gpt2.py"), "--model", ".", "--length", "8"])
    assert "\nOnce upon a time" in capsys.readouterr().out


def test_a_run_that_ctrl_c_stops_goes_on_to_the_same_bits(folder, monkeypatch, capsys):
    run("--steps", 6, "--checkpoint", "unbroken")
    train = finetune_gpt2.train

    def interrupted(step, *rest):
        train(lambda i: (i == 2 and signal.raise_signal(signal.SIGINT)) or step(i), *rest)

    monkeypatch.setattr(finetune_gpt2, "train", interrupted)
    with pytest.raises(SystemExit, match="130"):
        run("--steps", 6)
    run("--steps", 6)
    assert "Resuming from step 3" in capsys.readouterr().out
    resumed, unbroken = tape.load("text.checkpoint.safetensors"), tape.load("unbroken")
    for name, value in unbroken.items():
        assert resumed[name].numpy().tobytes() == value.numpy().tobytes(), name


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_as_windows_saves_it(folder, encoding):
    path, tokenizer = folder / "text.txt", finetune_gpt2.load_tokenizer(folder)
    path.write_text(TEXT, encoding, newline="\r\n")
    tokens = finetune_gpt2.read_tokens(path, encoding.removesuffix("-sig"), tokenizer)
    assert tokenizer.decode(tokens) == TEXT


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("text.txt", TEXT.encode("cp1252"), "not utf-8 text.*--encoding"),
        ("text.txt", "text".encode("utf-16-le"), "UTF-16"),
        ("text.txt", b" \n", "too little text"),
        ("config.json", b"{", "not JSON"),
        ("config.json", b"{}", "lacks 'n_embd'"),
        ("config.json", b'{"model_type": "bert"}', "has the model_type 'bert'"),
        ("tokenizer.json", b"{", "no tokenizer"),
        ("model.safetensors", b"", "cut short"),
        ("text.checkpoint.safetensors", b"something else", "cut short"),
    ],
)
def test_bad_files_are_explained_and_left_alone(folder, name, content, message):
    (folder / name).write_bytes(content)
    errors = gpt2_model.ModelError, finetune_gpt2.TextError, tape.CheckpointError
    with pytest.raises(errors, match=message):
        run()
    assert (folder / name).read_bytes() == content
