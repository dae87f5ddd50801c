import recover_wave_speed


def test_the_speed_is_recovered_and_plotted(tmp_path):
    plot = tmp_path / "speed.png"
    arguments = ["--size", "32", "--steps", "125", "--plot", str(plot)]
    assert recover_wave_speed.main(arguments) < 0.2
    assert plot.read_bytes().startswith(b"\x89PNG")
