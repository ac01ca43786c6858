"""A run's progress on disk. It holds only what has been released."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy

from hushfed.dp.mechanisms.trust import Trust
from hushfed.task.errors import InputError
from hushfed.task.files import replace_file
from hushfed.task.jobs.result import Arrays
from hushfed.task.protocol.receipt import Receipt
from hushfed.task.results.record import Round
from hushfed.task.validation import Document

_WORK_PER_SAVE = 4  # saving takes at most a fifth of a run


class SavedProgress(Document):
    """The engine's part of a checkpoint. Format 1 lacks the last two keys."""

    format: Literal[1, 2] = 2
    attempts: int
    fewest: int  # sites in any total so far
    receipts: dict[int, Receipt]
    sites: dict[int, str]
    history: tuple[Round, ...]
    trust: Trust | None = None  # as settled, if the plan left it open
    noise_factor: float | None = None  # in the first roster's total, over the plan's noise


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self._path, self._due = path, 0.0

    def save(self, state: Callable[[], tuple[SavedProgress, Arrays]], *, now: bool) -> None:
        start = time.monotonic()
        if now or start >= self._due:
            progress, arrays = state()
            # safetensors writes an array's memory as it lies, and reads it back row by row.
            arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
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
