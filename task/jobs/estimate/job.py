"""The stages of the job `estimate`."""

from collections import Counter
from typing import Any

import numpy as np

from hushfed.task.data.declare import Needs
from hushfed.task.errors import InputError
from hushfed.task.jobs.estimate.design import INTERCEPT, MAX_TERMS, Design
from hushfed.task.jobs.estimate.families import PIECES, Pieces, family_of
from hushfed.task.jobs.estimate.learner import EstimateLearner
from hushfed.task.jobs.estimate.newton import ROUNDS
from hushfed.task.jobs.estimate.result import Regression, RegressionFacts
from hushfed.task.jobs.estimate.sums import FITTING, MAX_DEGREE, FittingQuery, NewtonSums
from hushfed.task.jobs.job import ROUND_KEYS, Job, Outlook, Question, Stage
from hushfed.task.jobs.result import Arrays
from hushfed.task.jobs.screening.stage import screened_encoding_stages, screened_encoding_trials
from hushfed.task.model import Model, Vector
from hushfed.task.study import Study


class EstimateJob(Job):
    needs, keys = Needs(levels=True), ("family", "time", "exposure")
    ignores = ROUND_KEYS

    def __init__(self, study: Study, model: Model | None = None) -> None:
        super().__init__(study, model)
        names = [term.name for term in Design(study).terms]
        if not (study.label and names):
            raise InputError(
                "the job estimate needs a table's label, and a number or a column with two or more "
                "categories; `hushfed init --job estimate` writes a complete study"
            )
        if len(names) > MAX_TERMS:
            raise InputError(
                f"the study has {len(names):,} terms, and estimate takes {MAX_TERMS}. Leave out "
                "columns, or merge their categories"
            )
        if (common := Counter([INTERCEPT, *names]).most_common(1)[0])[1] > 1:
            raise InputError(f"two terms would be named {common[0]!r}; rename a column")
        self._family, self._terms = family_of(study), 1 + len(names)

        def sums(query: FittingQuery, parameters: Vector | None) -> NewtonSums:
            return NewtonSums(study, self._family, query, parameters)

        fitting = Stage(FITTING, FittingQuery, sums, share=None, attempts=ROUNDS)
        self.stages = [*screened_encoding_stages(study), fitting]

    def learner(self, outlook: Outlook) -> EstimateLearner:
        return EstimateLearner(self, outlook, self._family)

    def stored_result(self, facts: dict[str, Any], arrays: Arrays) -> Regression:
        return Regression(self.study, RegressionFacts.model_validate(facts), arrays["parameters"])

    def trials(self) -> dict[str, Question]:
        terms, timed = self._terms, bool(self.study.time)
        edges = tuple(np.linspace(0, 1, PIECES + 1))
        query = FittingQuery(
            centres=(0,) * terms,
            spreads=(1,) * terms,
            reach=1,
            clip=1,
            curvature=1,
            shares=(1, 1, 1, 1, 1),
            pieces=Pieces(edges=edges, masses=edges[1:], places=edges[1:]) if timed else None,
            degree=MAX_DEGREE * timed,
        )
        parameters = np.append(np.zeros(terms + query.degree), np.eye(terms))
        return screened_encoding_trials(self.study) | {FITTING: Question(query, parameters)}
