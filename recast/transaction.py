"""Replacing several files of a directory in one atomic step.

Renaming the directory would do that, but it also holds the user's files, and may be a shell's
working directory. Instead, each file first becomes a symbolic link to its old content, through
the link `current`. One rename then points `current` to the new content, and the links become
regular files again. Any reader finds all old files or all new ones, even after a kill.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_OLD = "old"
_NEW = "new"
_CURRENT = "current"


def list_files(directory: Path) -> set[str]:
    """Return the relative paths of all files under `directory`."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix() for path in paths}


@dataclass(frozen=True)
class Transaction:
    """A replacement of files in `directory`, whose whole state is in `work_directory`."""

    directory: Path
    work_directory: Path

    @classmethod
    def begin(cls, directory: Path, prefix: str) -> Transaction:
        """Create a work directory whose name starts with `prefix`, with an empty `staging`."""
        transaction = cls(directory, Path(tempfile.mkdtemp(prefix=prefix, dir=directory)))
        transaction.staging.mkdir()
        # mkdtemp's mode would hide the linked files from other users.
        shutil.copymode(transaction.staging, transaction.work_directory)
        return transaction

    @property
    def staging(self) -> Path:
        """The directory for the new files."""
        return self.work_directory / _NEW

    def supports_symlinks(self) -> bool:
        """Tell whether the file system has the symbolic links that `commit` needs."""
        try:
            self._replace_with_symlink(self.work_directory / "probe", _OLD)
        except OSError:
            return False
        return True

    def commit(self, obsolete_names: Iterable[str]) -> None:
        """Make the files in `staging` visible and remove `obsolete_names`, all at once."""
        self._replace_with_symlink(self.work_directory / _CURRENT, _OLD)
        for name in sorted({*list_files(self.staging), *obsolete_names}):
            path = self.directory / name
            if path.exists():
                _link_or_copy_file(path, self.work_directory / _OLD / name)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._replace_with_symlink(path, self._compute_link_target(name))
        self._replace_with_symlink(self.work_directory / _CURRENT, _NEW)

    def close(self) -> None:
        """Turn the links into regular files, and remove the work directory.

        This changes no file's content. It is idempotent, and so also recovers from a kill.
        """
        try:
            self._resolve_links()
        finally:
            self._resolve_links()  # completes the work after Ctrl-C
            shutil.rmtree(self.work_directory)

    def _resolve_links(self) -> None:
        for name in list_files(self.staging) | list_files(self.work_directory / _OLD):
            path, source = self.directory / name, self.work_directory / _CURRENT / name
            if path.is_symlink() and path.readlink() == self._compute_link_target(name):
                if source.exists():
                    source.replace(path)
                else:
                    path.unlink()

    def _compute_link_target(self, name: str) -> Path:
        """Return a relative path, so that a killed run's directory can be moved or copied."""
        target = self.work_directory.resolve() / _CURRENT / name
        return Path(os.path.relpath(target, (self.directory / name).parent.resolve()))

    def _replace_with_symlink(self, path: Path, target: Path | str) -> None:
        link = self.work_directory / "link"
        link.symlink_to(target)
        link.replace(path)


def _link_or_copy_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        destination.hardlink_to(source.resolve())
    except OSError:  # AFS and EOS have no hard links between directories
        shutil.copy2(source, destination)
