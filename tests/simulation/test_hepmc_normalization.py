from generator_files import write_hepmc
from normalization_runs import assert_withheld, run_command

OPTIONS = "--search", "rpv", "--no-taggers", "--workers", 1


def test_a_hepmc_file_may_be_a_skim(tmp_path):
    path = write_hepmc(tmp_path / "skim.hepmc", [1.0] * 4)
    summary = run_command(tmp_path / "out", "run", path, *OPTIONS, "--sum-weights", 40)
    assert summary["generated_sum_weights"] == 40


def test_hepmc_files_with_different_cross_sections_are_not_pooled(tmp_path):
    paths = [write_hepmc(tmp_path / f"{x}.hepmc", [1.0] * x, xsec_pb=x) for x in (3, 6)]
    summary = run_command(tmp_path / "out", "run", *paths, *OPTIONS)
    assert_withheld(summary, "mixed_samples", "6 and 3 pb")
