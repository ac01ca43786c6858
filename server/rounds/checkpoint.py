"""A run's progress on disk. It holds only what has been released."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import safetensors.numpy

from hushfed.task.errors import InputError
from hushfed.task.files import replace_file
from hushfed.task.jobs.result import Arrays
from hushfed.task.protocol.receipt import Receipt
from hushfed.task.results.record import Round
from hushfed.task.validation import Document

_WORK_PER_SAVE = 4  # saving takes at most a fifth of a run


class SavedProgress(Document):
    format: Literal[1] = 1
    attempts: int
    fewest: int
    receipts: dict[int, Receipt]
    sites: dict[int, str]
    history: tuple[Round, ...]


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self._path, self._due = path, 0.0

    def save(self, state: Callable[[], tuple[SavedProgress, Arrays]], *, now: bool) -> None:
        start = time.monotonic()
        if now or start >= self._due:
            progress, arrays = state()
            content = safetensors.numpy.save(arrays, {"standing": progress.model_dump_json()})
            replace_file(self._path, content)
            end = time.monotonic()
            self._due = end + _WORK_PER_SAVE * (end - start)

    def load(self) -> tuple[SavedProgress, Arrays] | None:
        if not self._path.exists():
            return None
        try:
            with safetensors.safe_open(self._path, "numpy") as file:
                progress = SavedProgress.model_validate_json(file.metadata()["standing"])
                return progress, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
            raise InputError(f"the checkpoint {self._path} is damaged") from None
