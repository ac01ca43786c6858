"""Writing that a crash cannot leave half done."""

import errno
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from hushfed.task.errors import InputError

_SCRATCH = ".hushfed-"
_LONGEST_NAME = "x" * 64  # longer than that of any file in a folder that Hushfed writes
_DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO


def check_free(folder: Path) -> None:
    """Raise unless `folder` is absent or empty, and can be made. Call it before any long work.

    A full or failing disk is no fault of the input, so it gives an `OSError`.
    """
    try:
        for path in (folder, *folder.parents):
            if path.is_symlink() and not path.exists():
                raise InputError(f"cannot make {folder}: {path} is a link that leads nowhere")
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            raise InputError(f"{folder} already exists and is never overwritten; choose another")
        _try_making(folder)
    except OSError as error:
        if error.errno in _DISK_FAULTS:
            raise OSError(error.errno, error.strerror, str(folder)) from None
        raise InputError(f"cannot make {folder}: {error.strerror}") from None


def _try_making(folder: Path) -> None:
    """Permissions do not tell of a read-only disk, a name's length or a mount point."""
    whole = folder.resolve()
    parent = next(parent for parent in whole.parents if parent.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"cannot make {folder}: {parent} is not a writable folder")
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=parent) as scratch:
        (trial := scratch / whole.relative_to(parent)).mkdir(parents=True)
        (trial / _LONGEST_NAME).write_bytes(b"x")
        if whole.exists():
            try:
                whole.rename(aside := Path(scratch).with_name(f"{Path(scratch).name}-aside"))
                aside.rename(whole)
            except OSError as error:
                if error.errno != errno.EXDEV:  # an overlay cannot move it, but can remove it
                    raise InputError(
                        f"{folder} cannot be replaced ({error.strerror}); name a new folder in it"
                    ) from None


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """All of `files` appear at once, or none do."""
    check_free(folder)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Not `mkdtemp`: on Windows, what is made in its folder stays private when it is moved out.
    (scratch := folder.with_name(_SCRATCH + secrets.token_hex(4))).mkdir()
    try:
        draft = scratch / "draft"
        draft.mkdir()
        for name, content in files.items():
            _write_through(draft / name, content)
        _sync_folder(draft)
        if folder.exists():
            folder.rmdir()  # fails unless it is still empty
        _move(draft, folder)
        _sync_folder(folder.parent)
    finally:
        shutil.rmtree(scratch)


def write_new(path: Path, content: bytes) -> None:
    if path.exists():
        raise InputError(f"{path} already exists and is never overwritten; choose another")
    _write_through(path, content)


def replace_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """A crash leaves the old content or the new. By default, only its owner can read it."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    _write_through(draft, content, mode)
    _move(draft, path)
    _sync_folder(path.parent)


def _move(draft: Path, path: Path) -> None:
    """Windows refuses while either is open, as in a virus scanner or in `hushfed status`."""
    if sys.platform == "win32":
        for _ in range(100):
            with suppress(PermissionError):
                draft.replace(path)
                return
            time.sleep(0.05)
    draft.replace(path)


def _write_through(path: Path, content: bytes, mode: int = 0o666) -> None:
    with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
