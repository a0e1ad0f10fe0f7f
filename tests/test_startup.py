"""What a fresh process loads and writes."""

import json
import os
import shutil
import subprocess
import sys

import awkward as ak
import pytest
from samples import HEAVY_GLUINO, ROOT

from coffea_recast.figure_files import save_figure, start_pdf_process
from coffea_recast.recast.plots import figure_of
from coffea_recast.taggers import InputError, VbfRNN

TAGGER_PROGRAM = """
import sys, awkward as ak
from coffea_recast.taggers import VbfRNN
jets = ak.Array([[{"pt": 100, "eta": 3, "phi": 0}, {"pt": 60, "eta": -3, "phi": 2}]])
print(VbfRNN.load(sys.argv[1])(jets)[0], *sys.modules)
"""
RUN_PROGRAM = """
import sys
from coffea_recast.cli.main import main
assert main(sys.argv[1:]) == 0
print(*sys.modules)
"""
TRAINING_LIBRARIES = {"tensorflow", "keras", "jax", "torch"}


def run_python(program, *argv, **variables):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables
    del environment["ORT_DISABLE_TELEMETRY"]
    process = subprocess.run(
        [sys.executable, "-c", program, *argv],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return process.stdout.splitlines()[-1].split()


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(ROOT / "taggers" / "models" / "vbf-rnn", tmp_path / "bundle")


def test_a_run_loads_no_training_library_and_writes_every_plot(tmp_path):
    argv = ["run", HEAVY_GLUINO, "--search", "rpv", "--gluino-mass", "1600", "--out", tmp_path]
    assert not TRAINING_LIBRARIES & set(run_python(RUN_PROGRAM, *argv))
    summary = json.loads((tmp_path / "summary.json").read_bytes())
    assert summary["datasets"]["signal"]["devices"] == ["cpu (onnxruntime)"]
    png_paths = list(tmp_path.glob("plots/*.png"))
    assert len(png_paths) == 3
    assert all(path.with_suffix(".pdf").read_bytes().endswith(b"%%EOF\n") for path in png_paths)


def test_a_bundle_without_a_graph_needs_no_tensorflow_and_stores_no_telemetry(
    tmp_path, bundle_directory
):
    (bundle_directory / "graph.onnx").unlink()
    card = json.loads((bundle_directory / "card.json").read_bytes())
    del card["graph"]
    (bundle_directory / "card.json").write_text(json.dumps(card))
    (home := tmp_path / "home").mkdir()
    variables = {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    score, *modules = run_python(TAGGER_PROGRAM, bundle_directory, **variables)
    assert float(score) > VbfRNN.load().threshold
    assert not TRAINING_LIBRARIES & set(modules)
    assert not list(home.iterdir())


def test_a_child_that_is_forked_after_scoring_scores_and_exits():
    program = TAGGER_PROGRAM + (
        "import os, signal\n"
        "if os.fork() == 0:\n"
        "    signal.alarm(30)\n"
        "    sys.exit(int(VbfRNN.load()(jets)[0] < 0.5))\n"
        "print(os.wait()[1])\n"
    )
    assert run_python(program, "vbf-rnn", OMP_NUM_THREADS="2") == ["0"]


def test_an_interrupt_during_the_imports_gives_one_line(tmp_path):
    program = """
import sys
from coffea_recast.cli.main import main
class InterruptingFinder:
    def find_spec(self, name, *_):
        if name == "awkward.operations":
            sys.meta_path.remove(self)
            raise KeyboardInterrupt
sys.meta_path.insert(0, InterruptingFinder())
print(main(sys.argv[1:]))
"""
    assert run_python(program, "run", HEAVY_GLUINO, "--search", "rpv", "--out", tmp_path) == ["130"]


def test_a_damaged_graph_is_rejected(bundle_directory):
    (bundle_directory / "graph.onnx").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"graph\.onnx .* damaged"):
        VbfRNN.load(bundle_directory)(ak.Array([[{"pt": 100, "eta": 3, "phi": 0}]]))


def test_a_read_only_installation_without_a_home_runs(tmp_path):
    # A file where each cache directory would be stops root too, unlike permissions.
    package = shutil.copytree(
        ROOT / "src" / "coffea_recast" / "taggers",
        tmp_path / "coffea_recast" / "taggers",
        ignore=shutil.ignore_patterns("__pycache__", "neutralino-*"),
    )
    shutil.copy(ROOT / "src" / "coffea_recast" / "__init__.py", package.parent)
    (blocked := package / "__pycache__").touch()
    variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    score, *_ = run_python(TAGGER_PROGRAM, "vbf-rnn", PYTHONPATH=str(tmp_path), **variables)
    assert float(score) > VbfRNN.load().threshold


def test_the_pdf_process_writes_the_same_file_and_raises_the_same_error(tmp_path):
    def make_figure():
        figure = figure_of("title", 4, 3, fitted=False)
        figure.add_subplot().plot([1, 3, 2])
        return figure

    save_figure(make_figure(), tmp_path / "serial.png")
    (tmp_path / "blocked.pdf").mkdir()
    with start_pdf_process():
        save_figure(make_figure(), tmp_path / "parallel.png")
        with pytest.raises(IsADirectoryError):
            save_figure(make_figure(), tmp_path / "blocked.png")
        save_figure(make_figure(), tmp_path / "after_failure.png")
    expected = (tmp_path / "serial.pdf").read_bytes()
    assert (tmp_path / "parallel.pdf").read_bytes() == expected
    assert (tmp_path / "after_failure.pdf").read_bytes() == expected
