"""The plan: a study, and the noise, rate and count of every release, fixed before the run."""

import hashlib
import math
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator
from pydantic_core import from_json, to_json

from hushfed.dp.accounting.method_names import Method
from hushfed.dp.accounting.methods import ACCOUNTANTS
from hushfed.dp.calibration import LowerEndpointAndGuess, calibrate_dp_mechanism
from hushfed.dp.cap import OVERFLOW_SHARE
from hushfed.dp.errors import NoBracketIntervalFoundError
from hushfed.dp.gate import Gate
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.trust import Trust
from hushfed.dp.release import Release, composed, epsilon_of, scaled
from hushfed.task.errors import InputError
from hushfed.task.jobs.table import job_for
from hushfed.task.study.keys import MAX_ROUNDS, Study
from hushfed.task.study.stored import StoredStudy, departures
from hushfed.task.validation import Document

MAX_STAGES = 10
RunId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]


class OutOfReach(InputError):
    """The study's accounting method cannot show its budget to be met, however much the noise."""


class Plan(Document):
    """One release for each of the job's stages. A release's `purpose` is its stage's name."""

    run: RunId
    study: StoredStudy
    releases: Annotated[tuple[Release, ...], Field(min_length=1, max_length=MAX_STAGES)]

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        for release in self.releases:
            noised = 0 < release.noise_multiplier < math.inf
            if not (noised and 0 < release.sampling_rate <= 1 and 0 < release.count <= MAX_ROUNDS):
                raise ValueError(f"the {release.purpose:.60} release has a setting out of range")
        return self

    @property
    def is_current(self) -> bool:
        """Whether its releases are the stages of the study's job, noise apart."""
        planned = [(r.purpose, r.sampling_rate, r.count) for r in self.releases]
        return planned == [
            (s.name, s.sampling_rate, s.attempts) for s in job_for(self.study).stages
        ]

    def check_stages(self) -> None:
        if not self.is_current:
            raise InputError(f"the plan's stages are not those of the job {self.study.job}")

    def with_trust(self, trust: Trust | None) -> "Plan":
        """The same releases under a mode of trust, which changes who adds their noise."""
        return Plan(run=self.run, study=self.study.replace(trust=trust), releases=self.releases)

    def release(self, stage: str) -> Release:
        return next(release for release in self.releases if release.purpose == stage)

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def key(self) -> str:
        """Its name in a ledger. Another plan under the same run id is another spending."""
        content = to_json(from_json(self.text) | {"study": departures(self.study)})
        return f"{self.run}:{hashlib.sha256(content).hexdigest()}"

    @cached_property
    def round_releases(self) -> tuple[Release, ...]:
        """The releases whose attempts are the run's rounds."""
        names = {stage.name for stage in job_for(self.study).stages if stage.has_rounds}
        return tuple(release for release in self.releases if release.purpose in names)

    @cached_property
    def rounds(self) -> int:
        return sum(release.count for release in self.round_releases)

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


def make_plan(study: Study, tightest: list[Release] | None = None) -> Plan:
    """`tightest` is from `tightest_releases`, which is the same under every accounting method."""
    releases = tightest = tightest or tightest_releases(study)
    if study.accounting != "pld":  # a looser method needs more noise, in the same proportions
        releases = _calibrated(
            lambda factor: scaled(tightest, factor), study.epsilon, study.delta, 2, study.accounting
        )
    # So that the run fits a site whose cap is just the study's budget.
    while epsilon_of(releases, study.delta * (1 - OVERFLOW_SHARE)) > study.epsilon:
        releases = scaled(releases, 1 + 1e-6)
    return Plan(run=secrets.token_hex(8), study=study, releases=tuple(releases))


def tightest_releases(study: Study) -> list[Release]:
    """Give each stage its share of the budget, and the rounds all that is left."""
    job = job_for(study)
    job.check()
    if not any(stage.has_rounds for stage in job.stages):
        raise InputError(f"the job {study.job} needs a stage with share=None, to take what is left")
    outline = [
        Release(stage.name, 1.0, stage.sampling_rate, stage.attempts) for stage in job.stages
    ]
    shares = {stage.name: stage.share for stage in job.stages if stage.share is not None}

    def shared(scale: float) -> list[Release]:
        """Gaussian releases compose by adding 1/σ², and the shares are parts of that sum."""
        return [
            replace(r, noise_multiplier=scale * r.sampling_rate * math.sqrt(r.count / share))
            for r in outline
            if (share := shares.get(r.purpose))
        ]

    # ε grows about as the square root of the sum of 1/σ².
    part = study.epsilon * math.sqrt(sum(shares.values()))
    first = _calibrated(shared, part, study.delta, 4 / study.epsilon) if shares else []
    fixed = {release.purpose: release for release in first}

    def whole(noise: float) -> list[Release]:
        return [fixed.get(r.purpose) or replace(r, noise_multiplier=noise) for r in outline]

    rest = (r.sampling_rate * math.sqrt(r.count) for r in outline if r.purpose not in fixed)
    guess = 0.5 + 4 * math.hypot(*rest) / study.epsilon
    # A hair inside the budget, as another version's accountant may differ in the seventh digit.
    return _calibrated(whole, study.epsilon * (1 - 2e-6), study.delta, guess)


def _calibrated(
    releases: Callable[[float], list[Release]],
    epsilon: float,
    delta: float,
    guess: float,
    method: Method = "pld",
) -> list[Release]:
    bracket = LowerEndpointAndGuess(0.0, guess)
    try:
        noise = calibrate_dp_mechanism(
            ACCOUNTANTS[method],
            lambda x: composed(releases(x)),
            epsilon,
            delta,
            bracket,
            tol=guess / 1e5,
        )
    except NoBracketIntervalFoundError:
        other = "" if method == "pld" else ", or use pld"
        raise OutOfReach(
            f"by {method}, no noise is enough for so small a budget: raise epsilon or delta{other}"
        ) from None
    return releases(noise)


@lru_cache(maxsize=4)
def parse_plan(text: str) -> Plan:
    """Cached, as every message of a run carries the same text."""
    plan = Plan.model_validate_json(text)
    plan.check_stages()
    return plan
