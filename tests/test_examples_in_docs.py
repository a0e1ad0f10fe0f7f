import doctest
import importlib
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
from samples import ROOT

import coffea_recast

GUIDES = [ROOT / "README.md", *sorted((ROOT / "docs" / "how-to").glob("*.md"))]
PAGES = [*ROOT.glob("*.md"), ROOT / "examples" / "README.md", *(ROOT / "docs").rglob("*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail"], "python": [sys.executable]}
NOT_RUN = "# Not run in CI: "


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_docstring_examples():
    names = [
        module.name for module in pkgutil.walk_packages(coffea_recast.__path__, "coffea_recast.")
    ]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 5
    assert sum(result.failed for result in results) == 0


def test_python_page(monkeypatch):
    monkeypatch.chdir(ROOT)
    page = "docs/reference/python.md"
    result = doctest.testfile(page, module_relative=False, optionflags=doctest.ELLIPSIS)
    assert result.attempted > 5
    assert result.failed == 0


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_runs_as_it_is_written(page, tmp_path):
    """Its blocks run in order, in a folder that looks like a clone with the package installed."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("fileset.json", "run_local.py", "run_dask.py"):
        shutil.copy(ROOT / name, tmp_path)
    scripts = sysconfig.get_path("scripts")
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "bin").symlink_to(scripts)
    # One worker is enough, and each further one would load the networks again.
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}
    environment["PATH"] = scripts + os.pathsep + environment["PATH"]
    for number, (language, code) in enumerate(blocks(page)):
        if code.startswith(NOT_RUN):
            continue
        script = tmp_path / f"block_{number}"
        script.write_text(re.sub(r".*pip install.*\n", "", code), encoding="utf-8")
        finished = subprocess.run(
            [*INTERPRETERS[language], script],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert finished.returncode == 0, f"{code}\n{finished.stdout}\n{finished.stderr}"


def test_only_blocks_that_need_other_machines_are_not_run():
    pages = [page.stem for page in GUIDES for _, code in blocks(page) if code.startswith(NOT_RUN)]
    assert pages == ["cluster"] * 3


def test_every_link_resolves():
    links = [
        (page, *link.partition("#")[::2])
        for page in PAGES
        for link in re.findall(r"\]\((?!https?://)([^)]*)\)", prose(page))
    ]
    broken = []
    for page, path, anchor in links:
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert len(links) > 100
    assert broken == []


def test_every_page_that_the_source_names_exists():
    folders = "taggers", "processors", "recast", "simulation", "src", "benchmarks", "examples"
    named = {
        page
        for folder in folders
        for file in (ROOT / folder).rglob("*")
        if file.suffix in {".py", ".html"}
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text(encoding="utf-8"))
    }
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []
