"""Baselines without privacy, to show what joining is worth. They are exact, and never saved."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from hushfed.client.site import SiteData
from hushfed.dp.mechanisms.clipping import MAX_CLIP
from hushfed.dp.mechanisms.noise import Noised
from hushfed.simulation.simulate import Simulation
from hushfed.task.data.records import Records
from hushfed.task.errors import InputError
from hushfed.task.jobs.train.exact import exact_metrics
from hushfed.task.jobs.train.learner import Learner
from hushfed.task.protocol.plan import PURPOSES
from hushfed.task.results.run import Run

MOST_SITES_ALONE = 20


def compare(simulation: Simulation, run: Run) -> dict[str, dict[str, float]]:
    """Metrics of each model on the same rows: the test set, or else all held-out units."""
    holdings = {name: site.holding(run.study) for name, site in simulation.sites.items()}
    rows = simulation.test or _held_out(list(holdings.values()))
    results = {
        "private, all sites": exact_metrics(run.predictor, run.parameters, rows),
        "no privacy, all sites": _baseline(simulation, list(holdings.values()), rows),
    }
    for name in list(holdings)[:MOST_SITES_ALONE]:
        results[f"no privacy, {name} alone"] = _baseline(simulation, [holdings[name]], rows)
    return results


def _baseline(
    simulation: Simulation, holdings: Sequence[SiteData], rows: Records
) -> dict[str, float]:
    """The same recipe with no clipping and no noise. Nothing, if there is too little to learn."""
    plan = simulation.plan
    unclipped = plan.model_copy(
        update={"study": plan.study.replace(clip=MAX_CLIP, adaptive_clipping=False)}
    )
    learner = Learner(unclipped, simulation.model)
    try:
        for purpose in PURPOSES[:-1]:
            release = plan.release(purpose)
            for _ in range(release.count if release else 0):
                if release and (asked := learner.query(purpose)):
                    statistic = learner.statistics.of(*asked)
                    total = np.zeros(statistic.size)
                    for holding in holdings:
                        total += holding.total(release, statistic, simulation.random)
                    learner.absorb(purpose, Noised(total, 0.0))
    except InputError:
        return {}
    predictor = learner.statistics.predictor(learner.encoding)
    return exact_metrics(predictor, learner.trainer.average, rows)


def _held_out(holdings: Sequence[SiteData]) -> Records:
    parts = [holding.records.take(holding.held_out.nonzero()[0]) for holding in holdings]
    columns = {
        field.name: np.concatenate([getattr(part, field.name) for part in parts])
        for field in fields(Records)
        if getattr(parts[0], field.name) is not None
    }
    return Records(**columns)
