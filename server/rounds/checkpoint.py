"""A run's progress on disk. It holds only what has been released."""

import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy

from hushfed.dp.mechanisms.trust import Trust
from hushfed.server.rounds.plausible import Count
from hushfed.task.errors import Blocked
from hushfed.task.files import replace_file
from hushfed.task.jobs.result import Arrays
from hushfed.task.protocol.receipt import Receipt
from hushfed.task.results.record import PastAttempt
from hushfed.task.validation import Document

_WORK_PER_SAVE = 4  # saving takes at most a fifth of a run


class SavedProgress(Document):
    """The engine's part of a checkpoint. Format 1 lacks the keys after `history`."""

    format: Literal[1, 2] = 2
    attempts: int
    fewest: int  # sites in any total so far
    receipts: dict[int, Receipt]
    sites: dict[int, str]
    history: tuple[PastAttempt, ...]
    trust: Trust | None = None  # as settled, if the plan left it open
    noise_factor: float | None = None  # in the first roster's total, over the plan's noise
    other_attempts: tuple[PastAttempt, ...] | None = None
    left_out: dict[str, str] = {}
    counts: tuple[Count, ...] = ()

    @property
    def begun_by_earlier_release(self) -> bool:
        return self.format == 1 and self.attempts > 0


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self._path, self._due = path, 0.0

    def save(self, state: Callable[[], tuple[SavedProgress, Arrays]], *, now: bool) -> None:
        start = time.monotonic()
        if now or start >= self._due:
            progress, arrays = state()
            # safetensors writes an array's memory as it lies, and reads it back row by row.
            arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
            standing = progress.model_dump_json()
            notes = {"standing": standing, "checksum": _checksum(standing, arrays)}
            content = safetensors.numpy.save(arrays, notes)
            replace_file(self._path, content)
            end = time.monotonic()
            self._due = end + _WORK_PER_SAVE * (end - start)

    def load(self) -> tuple[SavedProgress, Arrays] | None:
        if not self._path.exists():
            return None
        try:
            with safetensors.safe_open(self._path, "numpy") as file:
                notes = file.metadata()
                arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            progress = SavedProgress.model_validate_json(notes["standing"])
            if progress.format > 1 and notes["checksum"] != _checksum(notes["standing"], arrays):
                raise ValueError("it has changed")
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
            raise self.unusable("damaged") from None
        return progress, arrays

    def unusable(self, how: str) -> Blocked:
        return Blocked(f"the checkpoint {self._path} is {how}: restore it, or cancel the run")


def _checksum(standing: str, arrays: Arrays) -> str:
    """The file's own format would not notice a changed weight."""
    checksum = zlib.crc32(standing.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).data, checksum)
    return str(checksum)
