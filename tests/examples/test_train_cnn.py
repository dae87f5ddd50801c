import numpy as np
import train_cnn

from tests.test_docs import arguments_of


def test_it_learns_which_row_is_lit_and_a_second_run_only_evaluates(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)

    def load_split(folder, split):
        labels = rng.integers(0, 4, 64)
        images = rng.uniform(0, 0.2, (64, 4, 5)) + np.eye(4)[labels][..., None]
        return images.astype(np.float32), labels

    monkeypatch.setattr(train_cnn, "load_split", load_split)
    for _ in range(2):
        train_cnn.main(
            [*arguments_of("train_cnn.py"), "--epochs", "40", "--checkpoint", str(tmp_path / "cnn")]
        )
    first, second = capsys.readouterr().out.split("Resuming from step 40")
    assert "accuracy: 100.00%" in first
    assert "accuracy: 100.00%" in second
