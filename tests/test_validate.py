import math

import numpy as np
import pytest
from scipy.stats import norm

from coffea_recast.cli.main import main
from coffea_recast.recast.scan import Point
from coffea_recast.recast.validation import gluinos
from coffea_recast.recast.validation.single_jets import Pair


@pytest.mark.slow
def test_the_command_remakes_a_figure_and_simulates_once(tmp_path, capsys):
    command = ["validate", "--figures", "3", "--scale", "0.02", "--workers", "1", "--out", tmp_path]
    assert main(list(map(str, command))) == 0
    table = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert table in capsys.readouterr().out
    rows = (line.strip("| ").split(" | ") for line in table.splitlines()[2:])
    ours = {row[0].removeprefix("Rejection at 50%: "): row[2] for row in rows}
    tau32, cnn = (float(ours[name].split()[0]) for name in ("tau32", "CNN"))
    assert 3 < tau32 < 8
    assert cnn > 4 * tau32
    assert (tmp_path / "figure_3" / "figure_3.png").stat().st_size > 10_000

    made = {path: path.stat().st_mtime_ns for path in tmp_path.glob("test/*/*.root")}
    (tmp_path / "figure_6").mkdir()
    (tmp_path / "figure_6" / "rows.md").write_text(earlier := "| made | before | | |\n")
    assert main(list(map(str, command))) == 0
    assert made == {path: path.stat().st_mtime_ns for path in tmp_path.glob("test/*/*.root")} != {}
    assert (tmp_path / "table.md").read_text(encoding="utf-8") == table + earlier


@pytest.mark.parametrize("scale", ["0", "nan", "1000"])
def test_an_impossible_scale_is_refused(scale, tmp_path, capsys):
    assert main(["validate", "--scale", scale, "--out", str(tmp_path / "out")]) != 0
    assert "--scale" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_score_that_only_knows_pt_rejects_nothing():
    rng = np.random.default_rng(0)
    pt = [200 + rng.exponential(width, 50_000) for width in (100, 60)]
    assert Pair(*({"pt": x, "cnn": x} for x in pt)).scores().rejection() == pytest.approx(2, 0.02)


def test_a_bdt_of_two_gaussians_comes_near_their_likelihood_ratio():
    rng = np.random.default_rng(0)
    jets = (
        {"pt": rng.uniform(200, 300, 20_000)}
        | {name: rng.normal(mean, 1, 20_000) for name in ("cnn", "mass")}
        for mean in (1, 0)
    )
    best = 1 / norm.sf(math.sqrt(2))
    assert Pair(*jets).combined("cnn_mass").rejection() == pytest.approx(best, rel=0.1)


def test_the_gain_in_mass_equals_a_sum_on_paper():
    """The cross section falls by e in 200 GeV, so a limit that is e times lower gains 200 GeV."""

    def point(mass):
        bdt = {"effective_signal_events": 400, "effective_background_events": 100}
        limits = {
            "cuts": {"xsec_observed_pb": math.exp(-0.5), "cls_observed": 0.1},
            "cnn": {"xsec_scaled_pb": math.exp(-1.5), "cls_scaled": 0.1, "bdt": bdt},
        }
        region = {"events": 1600, "sum_weights": 1600, "sum_weights_squared": 1600}
        summary = {"xsec_pb": math.exp((1000 - mass) / 200), "regions": {"4jSRb1": region}}
        return Point(f"{mass}", mass, 100, summary | {"limits": limits})

    _, rows = gluinos.figure_6([point(mass) for mass in (1000, 1200, 1400)])
    cuts, cnn = 200 * math.sqrt(0.5 / 1600), 200 * math.sqrt(0.5 / 400 + 0.25 / 100)
    assert [row.ours for row in rows] == [
        f"1100 ± {cuts:.0f}",
        f"1300 ± {cnn:.0f}",
        f"200 ± {math.hypot(cuts, cnn):.0f}",
    ]
