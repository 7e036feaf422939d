import pytest

from truncstats.cli.main import main


def test_the_demo_shows_the_three_means_side_by_side(capsys):
    assert main(["demo"]) == 0
    line = next(line for line in capsys.readouterr().out.splitlines() if "mean[height]" in line)
    naive, corrected, _, full = map(float, line.split()[1:])
    assert (naive, full) == (67.10, 65.04)
    assert corrected == pytest.approx(full, abs=0.7)
