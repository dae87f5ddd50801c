import fit_gaussian_process
import pytest


def test_the_period_and_the_noise_are_found_and_plotted(tmp_path):
    plot = tmp_path / "fit.png"
    fitted = fit_gaussian_process.main(["--plot", str(plot)])
    assert fitted["period"] == pytest.approx(fit_gaussian_process.PERIOD, rel=0.03)
    assert fitted["noise"] == pytest.approx(fit_gaussian_process.NOISE, rel=0.25)
    assert plot.read_bytes().startswith(b"\x89PNG")
