"""Runs that are resumed, killed or given bad files. Set KILLS=20 for more moments."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import uproot
from processes import SCRIPTS, group_of, saved, started, sums, until
from samples import GLUINO, HEAVY_GLUINO, ROOT, STOCK, read_branches, write_branches

from coffea_recast.cli.main import main
from coffea_recast.processors import RpvCuts, RpvProcessor, process, read_inputs, start_workers
from coffea_recast.processors.chunks import Chunk
from coffea_recast.processors.systematics import Systematics
from coffea_recast.taggers import InputError, NeutralinoCNN

CHUNKS = 20
KILLS = range(int(os.environ.get("KILLS", "1")))


def words(out, *others):
    return ["run", *map(str, others), "--search", "rpv", "--no-taggers", "--out", str(out)]


def run(out, *others):
    assert main(words(out, *others, "--workers", 1)) == 0
    return json.loads((out / "summary.json").read_text())["datasets"]["signal"]


def driver(out, *others, **options):
    chunks = "--chunksize", 400 // CHUNKS, "--workers", 2
    return started(SCRIPTS / "coffea-recast", *words(out, GLUINO, *chunks, *others), **options)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    run(out := tmp_path_factory.mktemp("whole"), GLUINO)
    return sums(out)


@pytest.fixture
def reads(monkeypatch):
    """The ranges of events that this process reads."""
    ranges, read = [], Chunk.read
    monkeypatch.setattr(Chunk, "read", lambda c: ranges.append((c.start, c.stop)) or read(c))
    return ranges


def test_a_new_cross_section_reads_no_events_and_a_new_file_does(tmp_path, reads):
    path, out = shutil.copy(HEAVY_GLUINO, tmp_path / "f.root"), tmp_path / "out"
    first, second = (run(out, path, "--xsec-pb", xsec) for xsec in (1, 2))
    assert reads == [(0, 300)]
    assert second["regions"]["4jSR"]["yield"] == 2 * first["regions"]["4jSR"]["yield"]

    branches, before = read_branches(HEAVY_GLUINO), path.stat()
    write_branches(path, branches | {"Event.Weight": 3 * branches["Event.Weight"]})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(out, path)["sum_weights"] == 900
    assert len(saved(out)) == 1


def test_a_changed_cut_or_model_is_computed_again(tmp_path, reads):
    def tally(**options):
        with start_workers(1) as workers:
            datasets, processor = read_inputs(STOCK), RpvProcessor(**options)
            return process(datasets, processor, workers, checkpoints=tmp_path)[0].tally

    fresh, restored = tally(), tally()
    assert len(reads) == 1
    assert restored.histograms == fresh.histograms
    assert restored.features().tolist() == fresh.features().tolist()
    assert restored.devices == fresh.devices
    assert (fresh + restored).cutflow.events.tolist() == (2 * fresh.cutflow.events).tolist()
    tally(cnn=NeutralinoCNN.load("neutralino-cnn-64"))
    assert tally(cuts=RpvCuts(large_min_pt=300)).cutflow.events[1] < fresh.cutflow.events[1]
    assert len(reads) == 3
    mine = type("Mine", (RpvProcessor,), {})()
    assert mine.settings != mine.settings
    for path in tmp_path.iterdir():
        with np.load(path, allow_pickle=False) as arrays:
            assert all(arrays[name].dtype != object for name in arrays)


def test_only_missing_or_damaged_chunks_are_read_again_whatever_their_size(
    tmp_path, reads, expected
):
    run(tmp_path, GLUINO, "--chunksize", 50)
    folder = tmp_path / ".checkpoints"
    next(folder.glob("*.100-150.npz")).unlink()
    for pattern, damage in (
        ("*.150-200.npz", lambda b: b[:-99]),
        ("*.300-350.npz", lambda b: b[:99] + bytes(9) + b[108:]),
    ):
        path = next(folder.glob(pattern))
        path.write_bytes(damage(path.read_bytes()))
    reads.clear()
    run(tmp_path, GLUINO)
    assert (reads, sums(tmp_path)) == ([(100, 200), (300, 350)], expected)


@pytest.mark.parametrize("seed", KILLS)
@pytest.mark.parametrize("victim", ["driver", "worker"])
@pytest.mark.slow
def test_a_run_survives_kill_9(tmp_path, expected, victim, seed):
    rng = np.random.default_rng([seed, len(victim), victim == "driver"])
    finished = rng.integers(1, CHUNKS + 1 if victim == "driver" else CHUNKS - 5)
    with driver(tmp_path) as first:
        until(lambda: len(saved(tmp_path)) >= finished)
        time.sleep(rng.uniform(0, 0.1))
        if victim == "worker":
            rng.choice([p for p in group_of(first) if "LokyProcess" in str(p.cmdline())]).kill()
            assert first.wait() == 0
        else:
            first.kill()
            until(lambda: not group_of(first), 20)
            kept = saved(tmp_path)
            run(tmp_path, GLUINO)
            assert kept.items() <= saved(tmp_path).items()
    assert sums(tmp_path) == expected
    assert not list(tmp_path.glob(".unfinished*"))


@pytest.mark.parametrize("where", [[], ["--scheduler", "local"]])
@pytest.mark.slow
def test_ctrl_c_leaves_no_process_and_no_other_run_interferes(tmp_path, capsys, where):
    with driver(tmp_path, *where, "--chunksize", 3, stderr=subprocess.PIPE) as first:
        until(lambda: saved(tmp_path))
        sockets = [c for p in group_of(first) for c in p.net_connections() if c.status == "LISTEN"]
        assert {c.laddr.ip for c in sockets} == ({"127.0.0.1"} if where else set())
        assert main(words(tmp_path, STOCK)) == 1
        assert "another run is writing" in capsys.readouterr().err
        os.killpg(first.pid, signal.SIGINT)
        said = first.communicate(timeout=60)[1]  # loky's tracker may add a warning of its own
        assert "chunks are kept for the next run)\n" in said
        assert "Traceback" not in said or not where
        assert first.returncode == 130
        until(lambda: not group_of(first), 20)


def test_a_full_disk_keeps_the_finished_chunks(tmp_path, expected):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))  # above a chunk, below a plot

    options = {"preexec_fn": limit_files, "stderr": subprocess.PIPE}
    with driver(tmp_path, "--chunksize", 350, "--workers", 1, **options) as first:
        (line,) = first.communicate()[1].splitlines()
    assert "File too large" in line
    assert (first.returncode, len(saved(tmp_path))) == (1, 2)
    assert not (tmp_path / "summary.json").exists()
    run(tmp_path, GLUINO)
    assert sums(tmp_path) == expected


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    """A file whose second hundred events are damaged, and two that are of no use."""
    folder, branches = tmp_path_factory.mktemp("spoilt"), read_branches(HEAVY_GLUINO)
    with uproot.recreate(folder / "part.root") as file:
        tree = file.mktree(
            "Delphes", {name: array.type.content for name, array in branches.items()}
        )
        for start in (0, 100, 200):
            tree.extend({name: array[start : start + 100] for name, array in branches.items()})
    with uproot.open(folder / "part.root") as file:
        start = int(file["Delphes/EFlowTrack.PT"].member("fBasketSeek")[1]) + 500
    whole = (folder / "part.root").read_bytes()
    (folder / "part.root").write_bytes(whole[:start] + bytes(100) + whole[start + 100 :])
    (folder / "cut.root").write_bytes(whole[:99999])
    uproot.recreate(folder / "treeless.root").close()
    write_branches(folder / "rest.root", {k: v[np.r_[:100, 200:300]] for k, v in branches.items()})
    return folder


def test_skipped_events_are_listed_and_left_out_of_the_normalisation(tmp_path, spoilt, capsys):
    names = [str(spoilt / f"{name}.root") for name in ("cut", "missing", "part", "treeless")]
    options = "--chunksize", 100, "--xsec-pb", 1, "--skip-bad-files"
    result, rest = (
        run(tmp_path / "a", *names, *options),
        run(tmp_path / "b", spoilt / "rest.root", *options),
    )
    lost = [(part["file"], part["start"], part["stop"]) for part in result["lost"]]
    assert lost == [*zip(names, [0, 0, 100, 0], [None, None, 200, None], strict=True)]
    assert capsys.readouterr().out.count("Lost: ") == 4
    assert (result["cutflow"], result["limits"]) == (rest["cutflow"], rest["limits"])

    assert main(["limit", str(tmp_path / "a"), "--sum-weights", "900", "--out", str(tmp_path)]) == 0
    skim = json.loads((tmp_path / "summary.json").read_text())["datasets"]["signal"]
    assert skim["regions"]["4jSR"]["yield"] is skim["limits"]["cuts"]["xsec_observed_pb"] is None
    assert "events that were lost" in skim["limits"]["cuts"]["reason"]
    assert skim["lost"] == result["lost"]


def test_a_simulated_sample_with_losses_is_normalised_to_the_rest(tmp_path):
    simulate = (
        "simulate",
        "gluino:1400:100",
        "--events",
        20,
        "--events-per-file",
        10,
        "--workers",
        1,
    )
    assert main([*map(str, simulate), "--out", str(tmp_path)]) == 0
    next(tmp_path.glob("*/*.root")).unlink()
    for options, expected in ((["--xsec-pb", 1], 14800), (["--sum-weights", 20], None)):
        fileset = tmp_path / "fileset.json"
        assert main(words(tmp_path / "out", fileset, "--skip-bad-files", *options)) == 0
        (result,) = json.loads((tmp_path / "out" / "summary.json").read_text())["datasets"].values()
        assert (result["events"], result["cutflow"]["all"]["yield"]) == (10, expected)


def test_a_dataset_with_nothing_readable_and_an_error_of_ours_still_stop(tmp_path, spoilt, capsys):
    assert main(words(tmp_path, spoilt / "part.root", spoilt / "cut.root", "--skip-bad-files")) == 1
    assert "nothing of dataset 'signal' can be read" in capsys.readouterr().err

    class Broken(RpvProcessor):
        def process(self, _events):
            return (ROOT / "no such model").read_bytes()

    with start_workers(1) as workers, pytest.raises(InputError, match="no such model"):
        process(read_inputs(STOCK), Broken(), workers, skip_bad_files=True)


def test_a_file_that_is_replaced_between_its_check_and_its_chunk_is_not_read_as_the_old_one(
    tmp_path,
):
    path = shutil.copy(GLUINO, tmp_path / "f.root")

    def replace_file(_line):
        shutil.copy(HEAVY_GLUINO, path)

    processor = RpvProcessor(taggers=False, systematics=Systematics(generator=("pdf",)))
    with start_workers(1) as workers, pytest.raises(InputError, match="changed during the run"):
        process(read_inputs([path]), processor, workers, announce=replace_file)
