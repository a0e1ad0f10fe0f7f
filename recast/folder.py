"""Replacing a folder's result as a whole, without harm to any other file in it."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from coffea_recast.recast.transaction import Transaction, list_files
from coffea_recast.taggers.errors import InputError

_MANIFEST, _LOCK, _UNFINISHED = ".coffea-recast.json", ".coffea-recast.lock", ".unfinished-"


@contextlib.contextmanager
def staged(folder: Path, *, expected: Iterable[str], last: str) -> Iterator[Path]:
    """Provide an empty folder, whose files replace the result in `folder` if no error occurs.

    Args:
        folder: The destination. Its manifest lists the files that may be replaced or removed.
        expected: Files that will be written, so that a clash stops the run before its work.
        last: The file that marks a complete result. On a file system without symbolic links, it
            is absent while the others move.
    """
    _check_free(folder, [_LOCK], {(_LOCK, "")})
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with _alone_in(folder):
        try:
            for leftover in folder.glob(f"{_UNFINISHED}*/"):  # of a run that was killed
                Transaction(folder, leftover).close()
            _check_free(folder, expected, _owned(folder))
            with contextlib.closing(Transaction.begin(folder, _UNFINISHED)) as transaction:
                yield transaction.staging
                _publish(transaction, last)
        finally:
            if created and [*folder.iterdir()] == [folder / _LOCK]:
                shutil.rmtree(folder)


def is_whole(folder: Path) -> bool:
    """Tell whether a folder holds every file of its result, unchanged."""
    listed = _listed(folder)
    return bool(listed) and listed <= _fingerprints(folder, dict(listed))


def validate_files(directory: Path, names: Iterable[str]) -> None:
    """Raise InputError if one of `names` is in the manifest, but is missing or has changed."""
    listed = _listed(directory)
    expected = dict(listed)
    listed_names = [name for name in names if name in expected]
    intact = dict(listed & _fingerprints(directory, listed_names))
    for name in listed_names:
        if name not in intact:
            problem = "has changed" if (directory / name).exists() else "is missing"
            raise InputError(f"{name} {problem}: it was written with sha256 {expected[name]}")


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Hold a lock that the system gives up when this process ends, however it does."""
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"another run is writing to {folder}: wait, or choose another --out"
        ) from None
    with lock:
        yield


def _fingerprints(folder: Path, names: Iterable[str]) -> set[tuple[str, str]]:
    found = set()
    for name in names:
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                found.add((name, hashlib.file_digest(file, "sha256").hexdigest()))
    return found


def _owned(folder: Path) -> set[tuple[str, str]]:
    """Return the name and hash of each file that a run wrote, and nobody has changed since."""
    listed = _listed(folder)
    return listed & _fingerprints(folder, dict(listed))


def _listed(folder: Path) -> set[tuple[str, str]]:
    path = folder / _MANIFEST
    if not path.is_file():
        return set()
    try:
        listed = json.loads(path.read_bytes())
        return {(name, sha) for name, sha in listed if not {"..", "/"} & set(Path(name).parts)}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: choose another --out") from error


def _check_free(folder: Path, names: Iterable[str], owned: set[tuple[str, str]]) -> None:
    replaceable = dict(owned)
    for name in names:
        path = folder / name
        blocking = [parent for parent in path.parents if parent.is_file()]
        if blocking or (path.exists() and name not in replaceable):
            raise InputError(
                f"{[*blocking, path][0]} is in the way, and is not as an earlier run left it: "
                "move it or choose another --out"
            )


def _publish(transaction: Transaction, last: str) -> None:
    directory, staging = transaction.directory, transaction.staging
    names = list_files(staging)
    old, new = _owned(directory), _fingerprints(staging, names)
    _check_free(directory, names, old)
    (staging / _MANIFEST).write_text(json.dumps(sorted(new)), encoding="utf-8")
    obsolete = dict(old).keys() - names
    if transaction.supports_symlinks():
        transaction.commit(obsolete)
        return

    def move_files() -> None:
        for name in obsolete | ({last} & list_files(staging)):
            (directory / name).unlink(missing_ok=True)
        for name in sorted(list_files(staging), key=lambda name: (name == _MANIFEST, name == last)):
            (directory / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(directory / name)

    # With both lists, the next run can replace whatever a kill leaves.
    manifest = transaction.work_directory / _MANIFEST
    manifest.write_text(json.dumps(sorted(old | new)), encoding="utf-8")
    manifest.replace(directory / _MANIFEST)
    try:
        move_files()
    finally:
        move_files()  # completes the new result after Ctrl-C
