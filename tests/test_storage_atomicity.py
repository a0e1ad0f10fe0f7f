"""An output directory holds the old or the new result, wherever a command is interrupted."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from coffea_recast.recast.folder import is_whole, staged

OLD = {"summary.json": "old", "sums/a.json": "old a", "sums/obsolete.json": "old b"}
NEW = {"summary.json": "new", "sums/a.json": "new a", "plots/added.png": "new c"}
USER_FILES = {"notes.txt": "mine", "sums/mine.json": "mine too"}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)


def write_result(directory, files):
    with staged(directory, expected=["summary.json"], last="summary.json") as staging:
        write_files(staging, files)


def read_visible_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    names = (path.relative_to(directory).as_posix() for path in paths)
    return {name: (directory / name).read_text() for name in names if not name.startswith(".")}


def create_old_result(directory):
    write_result(directory, OLD)
    write_files(directory, USER_FILES)
    return directory


def assert_no_leftovers(directory):
    assert not [path for path in directory.rglob("*") if path.is_symlink()]
    assert not list(directory.glob(".unfinished*"))


def call_after_each_rename(monkeypatch, callback):
    replace = os.replace

    def replace_and_call(source, destination):
        replace(source, destination)
        callback()

    monkeypatch.setattr(os, "replace", replace_and_call)


def reject_links(*_arguments, **_options):
    raise PermissionError("links are not supported")


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_kill_after_any_rename_leaves_one_whole_result(tmp_path, monkeypatch, has_hard_links):
    directory = create_old_result(tmp_path / "out")
    snapshots = []

    def take_snapshot():
        destination = tmp_path / f"killed_{len(snapshots)}"
        snapshots.append(shutil.copytree(directory, destination, symlinks=True))

    with monkeypatch.context() as patch:
        if not has_hard_links:
            patch.setattr(Path, "hardlink_to", reject_links)
        call_after_each_rename(patch, take_snapshot)
        write_result(directory, NEW)
    contents = [read_visible_files(snapshot) for snapshot in snapshots]
    assert [files for files, _ in itertools.groupby(contents)] == [
        OLD | USER_FILES,
        NEW | USER_FILES,
    ]
    for snapshot in snapshots:
        assert is_whole(snapshot)
        write_result(snapshot, {"summary.json": "next"})
        assert read_visible_files(snapshot) == {"summary.json": "next"} | USER_FILES
        assert_no_leftovers(snapshot)


@pytest.mark.parametrize("has_symlinks", [True, False])
def test_ctrl_c_after_any_rename_leaves_one_whole_result(tmp_path, monkeypatch, has_symlinks):
    if not has_symlinks:
        monkeypatch.setattr(Path, "symlink_to", reject_links)
    for interrupted_index in itertools.count():
        directory = create_old_result(tmp_path / str(interrupted_index))

        def interrupt(indices=itertools.count(), interrupted_index=interrupted_index):  # noqa: B008
            if next(indices) == interrupted_index:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            call_after_each_rename(patch, interrupt)
            try:
                write_result(directory, NEW)
            except KeyboardInterrupt:
                pass
            else:
                break
        assert read_visible_files(directory) in (OLD | USER_FILES, NEW | USER_FILES)
        assert_no_leftovers(directory)
    assert interrupted_index > len(NEW)
    assert read_visible_files(directory) == NEW | USER_FILES
