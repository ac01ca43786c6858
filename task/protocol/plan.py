"""The plan: a study, and the noise, rate and count of every release, fixed before the run."""

import hashlib
import math
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Annotated, Literal, Self, get_args

from pydantic import StringConstraints, model_validator

from hushfed.dp import (
    LowerEndpointAndGuess,
    calibrate_dp_mechanism,
)
from hushfed.dp.accounting.methods import ACCOUNTANTS, Method
from hushfed.dp.gate import Gate
from hushfed.dp.ledger import Ledger
from hushfed.dp.release import Release, composed, epsilon_of
from hushfed.task.encoding.survey import Survey
from hushfed.task.models.predictor import check_size
from hushfed.task.study.keys import MAX_ROUNDS, Study
from hushfed.task.validation import Document

Purpose = Literal["survey", "scales", "training", "evaluation"]
PURPOSES: tuple[Purpose, ...] = get_args(Purpose)

# Gaussian releases compose by adding 1/σ², and these are shares of that sum.
_SHARES = {"survey": 0.14, "scales": 0.07, "evaluation": 0.05}
_COUNT_ONLY_SHARE = 0.005
# Three attempts at σ√3, averaged, cost and tell the same as one at σ, but survive losing one.
_ATTEMPTS = 3


class Plan(Document):
    run: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
    study: Study
    releases: tuple[Release, ...]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.study.complete()
        purposes = [release.purpose for release in self.releases]
        if purposes != [purpose for purpose in PURPOSES if purpose in (*purposes, "training")]:
            raise ValueError(f"the releases must be among {PURPOSES}, in that order")
        for release in self.releases:
            noised = 0 < release.noise_multiplier < math.inf
            if not (noised and 0 < release.sampling_rate <= 1 and 0 < release.count <= MAX_ROUNDS):
                raise ValueError(f"the {release.purpose} release has a setting out of range")
        return self

    def release(self, purpose: str) -> Release | None:
        return next((release for release in self.releases if release.purpose == purpose), None)

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def key(self) -> str:
        """Its name in a ledger. Another plan under the same run id is another spending."""
        content = self.model_dump_json(exclude_defaults=True).encode()
        return f"{self.run}:{hashlib.sha256(content).hexdigest()}"

    @property
    def training(self) -> Release:
        return next(release for release in self.releases if release.purpose == "training")

    def epsilon(self) -> float:
        return epsilon_of(self.releases, self.study.delta, self.study.accounting)

    def gate(self, ledger: Ledger, epsilon: float | None = None) -> Gate:
        return Gate(
            self.releases,
            ledger,
            run=self.key,
            accountant=ACCOUNTANTS[self.study.accounting],
            epsilon=epsilon or self.study.epsilon,
            delta=self.study.delta,
        )


def make_plan(study: Study) -> Plan:
    """Give encoding and evaluation their shares, and training all that is left of the budget."""
    outline, shares = _outline(study.complete()), _shares(study)
    check_size(study)

    def others(scale: float) -> list[Release]:
        return [
            replace(release, noise_multiplier=scale * math.sqrt(release.count / share))
            for release in outline
            if (share := shares.get(release.purpose))
        ]

    # ε grows about as the square root of the sum of 1/σ².
    part = study.epsilon * math.sqrt(sum(shares.values()))
    fixed = {r.purpose: r for r in _calibrated(others, part, study.delta, 4 / study.epsilon)}

    def whole(noise: float) -> list[Release]:
        return [fixed.get(r.purpose) or replace(r, noise_multiplier=noise) for r in outline]

    guess = 0.5 + 4 * study.sampling_rate * math.sqrt(study.rounds) / study.epsilon
    releases = tightest = _calibrated(whole, study.epsilon, study.delta, guess)

    def louder(factor: float) -> list[Release]:
        return [replace(r, noise_multiplier=factor * r.noise_multiplier) for r in tightest]

    if study.accounting != "pld":  # a looser method needs more noise, in the same proportions
        releases = _calibrated(louder, study.epsilon, study.delta, 2, study.accounting)
    return Plan(run=secrets.token_hex(8), study=study, releases=tuple(releases))


def _shares(study: Study) -> dict[str, float]:
    survey, shares = Survey(study), dict(_SHARES)
    if not survey.learns_columns:
        shares["survey"] = _COUNT_ONLY_SHARE
    if not survey.numbers:
        del shares["scales"]
    if not (study.holdout and (study.classes or study.regression)):
        del shares["evaluation"]
    return shares


def _outline(study: Study) -> list[Release]:
    """The study's releases, with a placeholder for their noise."""
    shares = _shares(study)
    return [
        Release(purpose, 1.0, study.sampling_rate, study.rounds)
        if purpose == "training"
        else Release(purpose, 1.0, 1.0, _ATTEMPTS)
        for purpose in PURPOSES
        if purpose == "training" or purpose in shares
    ]


def _calibrated(
    releases: Callable[[float], list[Release]],
    epsilon: float,
    delta: float,
    guess: float,
    method: Method = "pld",
) -> list[Release]:
    bracket = LowerEndpointAndGuess(0.0, guess)
    noise = calibrate_dp_mechanism(
        ACCOUNTANTS[method],
        lambda x: composed(releases(x)),
        epsilon,
        delta,
        bracket,
        tol=guess / 1e5,
    )
    return releases(noise)


@lru_cache(maxsize=4)
def parse_plan(text: str) -> Plan:
    """Cached, as every message of a run carries the same text."""
    return Plan.model_validate_json(text)
