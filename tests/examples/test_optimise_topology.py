import numpy as np
import optimise_topology

from tape.testing import check_gradients


def test_the_beam_grows_stiffer_and_is_plotted(tmp_path):
    plot = tmp_path / "beam.png"
    assert optimise_topology.main(["--height", "20", "--iterations", "30", "--plot", str(plot)]) > 4
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_the_sensitivities_are_those_of_finite_differences():
    check_gradients(optimise_topology.Beam(4, 3).compliance, np.linspace(0.3, 0.9, 12), order=1)
