"""Weights that cancel, against guarded sites whose tables differ by one row.

A huge weight and its negative swallow a small one, or not, by the order in which BLAS adds them.
That order can depend on a row's place in its batch and on the batch's shape. If one row could
change those for the others, it would turn many gradients round.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.release import Release
from hushfed.evidence.audit.guarded import GuardedSite, plan_with_noise
from hushfed.evidence.audit.outcomes import GuardFinding
from hushfed.evidence.audit.rates import Rates
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.jobs.train.gradients import TRAINING, TrainingQuery
from hushfed.task.model import Array, Vector
from hushfed.task.models.predictor import Predictor
from hushfed.task.study import Study

# BLAS works in blocks of rows, and rounds those that are left over in another way. At the first
# size, one row fewer breaks a block. At the second, one row fewer moves a row into a block.
_WHOLE_BLOCKS, _LEFT_OVER = 240, 243
_INPUTS, _HIDDEN, _TRIES = 40, 32, 100
_PAIRS, _TRIALS = 20, 150
_NOISE, _CLIP = 1.0, 2.0
_MARK = 100.0  # the last input, so large that a row's gradient points along it
_GRID = 1e-3  # in bounds, more than rounding two replies to the noise's grid can add
_QUERY = TrainingQuery(encoding=Encoding(label=Scale(centre=0, spread=1)), clip=_CLIP)
_STUDY = Study(
    input_shape=(_INPUTS,),
    task="regression",
    label_range=(-1, 1),
    hidden=(_HIDDEN,),
    trust="local",
    rounds=_TRIALS,
    sampling_rate=1,
    holdout=0,
)


@dataclass(frozen=True)
class _Trap:
    """Weights and two tables, with and without one row.

    `sums` are plain ones: of each table's rows as they come, with no fixed batch.
    """

    study: Study
    weights: Vector
    tables: tuple[Array, Array]
    sums: list[Array]

    @property
    def move(self) -> float:
        return _bounds(self.sums[0] - self.sums[1])


class _Neighbours:
    """A guarded site for each of a trap's tables."""

    def __init__(self, scratch: Path, trap: _Trap) -> None:
        self._plan, self._weights = plan_with_noise(trap.study, _NOISE), trap.weights
        # The cap lets a telling query be repeated. `max_rows` gives both sites the same batches.
        self._sites = [
            GuardedSite(
                scratch,
                (rows, np.zeros(len(rows))),
                max_epsilon=1000,
                max_rows=len(trap.tables[0]),
            )
            for rows in trap.tables
        ]

    def replies(self, seed: int | None = None) -> Array:
        """One from each site. With a `seed`, both draw from the same stream."""
        totals = []
        for guarded in self._sites:
            if seed is not None:
                guarded.site.random = SecureRandom(seed)
            totals.append(
                guarded.total(guarded.request(self._plan, TRAINING, _QUERY, self._weights))
            )
        return np.array(totals)


def moved_by_a_row(scratch: Path, error: float) -> Iterator[GuardFinding]:
    """Measure what a table's last row adds to a reply. That is exact, so it uses no `error`."""
    trap = _best_trap(_WHOLE_BLOCKS, row=-1)
    sites = _Neighbours(scratch, trap)
    sites.replies()  # a site's first reply also draws for its count, and to time itself
    # With one stream, the sites add the same noise, and give the rows they share the same slots.
    pairs = (sites.replies(secrets.randbits(128)) for _ in range(_PAIRS))
    moved = max(_bounds(with_it - without) for with_it, without in pairs)
    yield GuardFinding(
        "cancelling weights: bound",
        moved <= 1 + _GRID,
        f"one row moved a reply by {moved:.2f} bounds (a plain sum by {trap.move:.0f})",
    )


def presence_of_a_row(scratch: Path, error: float) -> Iterator[GuardFinding]:
    """Guess from each reply whether the table has its first row, which could shift all the rest."""
    trap = _best_trap(_LEFT_OVER, row=0)
    sites, direction = _Neighbours(scratch, trap), trap.sums[0] - trap.sums[1]
    replies = np.vstack([sites.replies() for _ in range(_TRIALS)])
    scores = (replies - trap.sums[1]) @ direction / (direction @ direction)
    guesses, members = scores > np.array([[0.5], [0.25], [0.75]]), np.tile([True, False], _TRIALS)
    yield GuardFinding(
        "cancelling weights: presence",
        not Rates.of(guesses, members, error).refute([Release(TRAINING, _NOISE, 1.0, 1)]),
        f"{np.mean(guesses[0] == members):.0%} of {len(replies)} guesses right "
        f"(a plain sum moves {trap.move:.0f} bounds)",
    )


def _best_trap(rows: int, row: int) -> _Trap:
    """The weights with which `row` moves a plain sum the most, on this machine's BLAS."""
    generator, studies = (
        np.random.default_rng(0),
        [_STUDY.replace(model=m) for m in ("linear", "mlp")],
    )
    traps = (_trap(study, rows, row, generator) for study in studies for _ in range(_TRIES))
    return max(traps, key=lambda trap: trap.move)


def _trap(study: Study, rows: int, row: int, generator: np.random.Generator) -> _Trap:
    """Random places for the weights that cancel, and the rows that make the most of them."""
    model = Predictor(study, _QUERY.encoding).model
    weights = np.zeros_like(model.initial_parameters())
    width = _HIDDEN if study.model == "mlp" else 1
    first_layer = weights[: (_INPUTS + 1) * width].reshape(-1, width)
    first_layer[generator.choice(_INPUTS - 1, 3, replace=False), 0] = 2.0**70, -(2.0**70), 128
    first_layer[-1, 0] = -64  # so the score is positive just if the 128 survives
    # In an MLP, the first hidden value carries that sign, and the second passes the gradient back.
    weights[first_layer.size :][:2] = 1

    inputs = np.ones((rows, _INPUTS))
    inputs[:, -1] = _MARK * np.sign(model.predict(weights, inputs)[:, 0])
    tables = inputs, np.delete(inputs, row, 0)
    sums = [model.clipped_sum(weights, t, np.zeros(len(t)), _CLIP).astype(float) for t in tables]
    return _Trap(study, weights, tables, sums)


def _bounds(change: Array) -> float:
    return float(np.linalg.norm(change)) / _CLIP
