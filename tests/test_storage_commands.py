"""The scan's cache, repeated options, errors in a user's code, and exports of unusual names."""

import dataclasses
import json
import shutil
import traceback

import pytest
import yaml
from publications import exported, table
from samples import HEAVY_GLUINO, ROOT

from coffea_recast.cli.main import main
from coffea_recast.processors import RPV_SEARCH, RpvProcessor, process, read_inputs, start_workers
from coffea_recast.recast import Statistics, fingerprint
from coffea_recast.recast.scanning import Scan
from coffea_recast.taggers import InputError

EXAMPLE_SEARCH = (ROOT / "examples" / "multijet_search.py").read_text()


@pytest.fixture
def statistics_code(tmp_path, monkeypatch):
    """A copy of the statistics code, which the fingerprint covers instead of the installed one."""
    directory = shutil.copytree(
        ROOT / "recast", tmp_path / "recast", ignore=shutil.ignore_patterns("backgrounds")
    )
    monkeypatch.setattr(fingerprint, "__file__", str(directory / "fingerprint.py"))
    fingerprint.compute_code_fingerprint.cache_clear()
    yield directory
    fingerprint.compute_code_fingerprint.cache_clear()


def test_a_scan_sets_new_limits_after_the_counts_or_the_code_changed(
    tmp_path, statistics_code, capsys
):
    datasets = read_inputs([str(HEAVY_GLUINO)], {"gluino_mass": 1600, "neutralino_mass": 100})
    output_directory = tmp_path / "scan"

    def run_scan(search):
        lines = []
        with start_workers(1) as workers:
            scan = Scan(
                output_directory,
                RpvProcessor(taggers=False),
                search,
                Statistics(),
                workers,
                log=lines.append,
            )
            (point,) = scan.run(datasets)
        return lines[-1:], point.limit_pb("cuts", "observed")

    lines, original_pb = run_scan(RPV_SEARCH)
    assert lines == ["signal: events read"]
    stale_scan = (output_directory / "scan.json").read_text()
    counts = {region: counts.scaled(4) for region, counts in RPV_SEARCH.counts.items()}
    search = dataclasses.replace(RPV_SEARCH, counts=counts)
    lines, changed_pb = run_scan(search)
    assert lines == ["signal: limits set again"]
    assert changed_pb > 2 * original_pb
    assert run_scan(search) == ([], changed_pb)
    (statistics_code / "counting.py").write_text("TOYS_BELOW = 1")
    fingerprint.compute_code_fingerprint.cache_clear()
    assert run_scan(search) == (["signal: limits set again"], changed_pb)

    # An interrupted scan leaves new points beside the old scan.json.
    (output_directory / "scan.json").write_text(stale_scan)
    assert main(["export", str(output_directory), "--out", str(tmp_path / "export")]) == 1
    assert "unfinished scan" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["run", "scan"])
def test_a_second_search_is_rejected(tmp_path, capsys, command):
    argv = [command, "fileset.json", "--search", "rpv", "--search", "diboson"]
    with pytest.raises(SystemExit, match="2"):
        main([*argv, "--out", str(tmp_path)])
    (line,) = capsys.readouterr().err.splitlines()
    assert "--search: takes one value per command, but got both rpv and diboson" in line


def run_user_search(tmp_path, source, *argv):
    (tmp_path / "search.py").write_text(source)
    options = ["--search", str(tmp_path / "search.py"), "--workers", "1"]
    return main(["run", *map(str, argv), *options, "--out", str(tmp_path / "out")])


@pytest.mark.parametrize(
    ("original", "faulty", "message"),
    [
        ("abs(jets.eta)", "abs(jets['rapidity_typo'])", "rapidity_typo"),
        ("= 0.4, 120, 2.5, 6", "= undefined_name", "NameError"),
        ("= 0.4, 120, 2.5, 6", "= = 1", "SyntaxError"),
    ],
)
def test_an_exception_in_a_user_search_names_its_line(tmp_path, capsys, original, faulty, message):
    line_number = EXAMPLE_SEARCH.partition(original)[0].count("\n") + 1
    assert run_user_search(tmp_path, EXAMPLE_SEARCH.replace(original, faulty), HEAVY_GLUINO) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert f"search.py, line {line_number}" in line


@pytest.mark.parametrize(
    ("worker_count", "scheduler"),
    [
        (1, None),
        pytest.param(2, None, marks=pytest.mark.slow),
        pytest.param(1, "local", marks=pytest.mark.slow),
    ],
)
def test_the_traceback_of_a_worker_reaches_the_driver(worker_count, scheduler):
    class FaultyProcessor:
        def needs(self, role):
            return RpvProcessor(taggers=False).needs(role)

        def process(self, events):
            return self.count_jets(events)

        def count_jets(self, events):
            return len(events) / 0

    datasets = read_inputs([str(HEAVY_GLUINO)])
    with start_workers(worker_count, scheduler) as workers, pytest.raises(InputError) as caught:
        process(datasets, FaultyProcessor(), workers, chunksize=150)
    line_number = FaultyProcessor.count_jets.__code__.co_firstlineno + 1
    assert f"{__file__}, line {line_number}, in count_jets" in str(caught.value)
    assert "return self.count_jets(events)" in "".join(
        traceback.format_exception_only(caught.value)
    )


def test_an_export_with_unusual_names_and_no_background_is_valid(tmp_path):
    source = EXAMPLE_SEARCH.replace('"6j"', '"6-8"').replace('"6jb1"', '"6j/b1"')
    source = source.replace("observed=300, background=300", "observed=0, background=0")
    source = source.replace("(17, 40)", "(0.3,)")
    fileset = tmp_path / "fileset.json"
    fileset.write_text(json.dumps({"1400-100": str(HEAVY_GLUINO)}))
    assert run_user_search(tmp_path, source, fileset, "--xsec-pb", 0.01) == 0
    directory = exported(tmp_path / "out", tmp_path / "export")
    assert table(directory, "Limits, cuts")["Signal"] == [{"value": "Signal 1400-100"}]
    header = next(yaml.safe_load_all((directory / "submission.yaml").read_text()))
    assert [resource["type"] for resource in header["additional_resources"]] == ["HistFactory"] * 4
