"""What precision a training run can expect, before any budget is spent."""

import math

import numpy as np
from scipy.special import expit, ndtri

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.survey import Survey
from hushfed.task.figures import figure
from hushfed.task.jobs.encoding_stages import SURVEY
from hushfed.task.jobs.job import SHORT_STAGE_ATTEMPTS, Outlook
from hushfed.task.jobs.result import Display
from hushfed.task.jobs.train.gradients import TRAINING
from hushfed.task.jobs.train.metrics.errors import ErrorHistograms
from hushfed.task.jobs.train.metrics.estimate import Estimate, Overfit
from hushfed.task.jobs.train.metrics.query import EVALUATION
from hushfed.task.jobs.train.metrics.two_classes import RiskHistogram, edges_for
from hushfed.task.jobs.train.trainer import overfit_of
from hushfed.task.models.rehearsal import stand_in_predictor
from hushfed.task.study import Study

_NORMAL = ndtri((np.arange(2000) + 0.5) / 2000)
_LOGIT_SPREAD = 1.3  # gives an AUC of about 0.8
_RATES = {"half have the outcome": 0.0, "a tenth do": -2.8, "one in a hundred does": -5.4}


def expected_precision(study: Study, people: int, outlook: Outlook) -> Display:
    """The intervals that the run's own method gives on the sums to expect of a typical model."""
    noise = {
        stage: sigma / math.sqrt(SHORT_STAGE_ATTEMPTS) for stage, sigma in outlook.noise.items()
    }
    counting = 1.96 * noise[SURVEY] * Survey(study).bound
    rows, predictor = [["people who took part", f"±{counting:,.0f}"]], stand_in_predictor(study)
    overfit = Overfit() if study.held_out_share else overfit_of(predictor, outlook.noise[TRAINING])
    units, nothing = people * (study.held_out_share or 1), np.empty(0)
    if EVALUATION in noise and study.regression:
        for r2 in (0.2, 0.8):
            sums = ErrorHistograms.of(
                _NORMAL * (1 - r2) ** 0.5, _NORMAL, np.full(2000, units / 2000)
            )
            found = ErrorHistograms(predictor, nothing).assessment(
                Noised(sums, noise[EVALUATION]), overfit
            )
            rows.append(
                [f"R², if it is {r2} and errors are normal", _half_width(found.estimates["r2"])]
            )
    elif EVALUATION in noise and len(study.classes or ()) == 2:
        for words, offset in _RATES.items():
            logits = offset + _LOGIT_SPREAD * _NORMAL
            edges = edges_for(logits, units * float(expit(logits).mean()), noise[EVALUATION])
            statistic = RiskHistogram(predictor, nothing, edges, 0.0)
            released = Noised(statistic.expected(logits, units), noise[EVALUATION])
            found = statistic.assessment(released, overfit)
            rows += [
                [f"{title}, if {words}", _half_width(found.estimates[name])]
                for name, title in (("auc", "AUC"), ("calibration", "predicted over observed"))
            ]
    return Display(
        action=f"With {people:,} people",
        title="What precision to expect",
        header=["", "95% interval"],
        rows=rows,
        explanation="The AUC's are for a model that scores about 0.8, with one row a person.",
    )


def _half_width(found: Estimate) -> str:
    if found.value is None or found.low is None or found.high is None:
        return "too few people to tell"
    return f"±{figure((found.high - found.low) / 2)}"
