"""Outputs that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden sibling of `path` with the same suffix, at which the caller creates a file or a folder.

    It replaces `path` when the block succeeds, and is removed when it fails. Missing parent folders are created.
    A file never replaces a folder, nor a folder a file.
    """
    path = Path(os.path.normpath(Path(path).absolute()))  # a link is replaced, never what it points to
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _sibling(path, "partial")
    try:
        yield temporary
        if temporary.is_dir() and path.is_dir():
            _swap_folders(temporary, path)
        else:
            if temporary.is_file():
                with temporary.open("rb+") as file:
                    os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        _remove(temporary)


def remove_leftovers(folder: Path, names: Iterable[str]) -> None:
    """Remove what killed attempts to write these names have left in the folder, all of which it lists."""
    endings = {name[-50:] for name in names}
    for leftover in folder.glob(".partial-????????-*"):
        if leftover.name.split("-", 2)[2] in endings:
            _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _sibling(path: Path, role: str) -> Path:
    return path.with_name(f".{role}-{secrets.token_hex(4)}-{path.name[-50:]}")


def _swap_folders(new: Path, path: Path) -> None:
    """A rename cannot replace a folder that holds files, so the old one steps aside first."""
    old = path.rename(_sibling(path, "replaced"))
    try:
        new.rename(path)
    except BaseException:
        old.rename(path)
        raise
    _remove(old)
