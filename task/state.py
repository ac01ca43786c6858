"""State folders: private to their owner, and used by one process at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from filelock import FileLock, Timeout
from platformdirs import user_data_path

from hushfed.task.errors import InputError
from hushfed.task.files import replace_file
from hushfed.task.private import make_private

if TYPE_CHECKING:  # commands that only find the folder do not wait for pydantic
    from pydantic import BaseModel

    from hushfed.task.validation import Document

COORDINATOR_FILE, SITE_FILE = "authority.pem", "policy.json"
Stored = TypeVar("Stored", bound="BaseModel")


@contextmanager
def occupied(folder: Path, *, other_role: str) -> Iterator[None]:
    """Hold the folder. The system lets go of it however the process ends."""
    if (folder / other_role).exists():
        role = "site" if other_role == SITE_FILE else "coordinator"
        raise InputError(f"{folder} is a {role}'s state folder; choose another with --state")
    folder.mkdir(parents=True, exist_ok=True)
    make_private(folder)
    lock = FileLock(folder / "lock", timeout=1, mode=0o600)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another Hushfed process is using {folder}") from None
    try:
        yield
    finally:
        lock.release()


def state_folder(given: str | os.PathLike[str] | None) -> Path:
    """By default, one in the user's data folder."""
    if given:
        return Path(given).expanduser()
    return user_data_path("hushfed", appauthor=False) / "state"


def read_document(kind: type[Stored], path: Path) -> Stored:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValueError:  # its text would quote the file, which may hold a key
        raise InputError(f"{path} is damaged, or from a later version of Hushfed") from None


def write_document(path: Path, document: "Document") -> None:
    replace_file(path, document.model_dump_json(indent=1).encode())
