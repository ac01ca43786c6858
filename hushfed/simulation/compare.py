"""Baselines without privacy, to show what joining is worth. They are exact, and never saved."""

from collections.abc import Sequence

import numpy as np

from hushfed.client.data import Asked, SiteData
from hushfed.dp.mechanisms.clipping import MAX_CLIP
from hushfed.dp.mechanisms.noise import Noised
from hushfed.simulation.simulate import Simulation
from hushfed.task.data.records import Records
from hushfed.task.errors import InputError
from hushfed.task.jobs.job import Outlook
from hushfed.task.jobs.table import job_for
from hushfed.task.jobs.train.metrics.exact import exact_metrics
from hushfed.task.results.run import Run

MOST_SITES_ALONE = 20


def compare(simulation: Simulation, run: Run) -> dict[str, dict[str, float]]:
    """Metrics of each model on the same rows: the test set, or else all held-out units."""
    sites = {name: site.prepared(simulation.plan)[0] for name, site in simulation.sites.items()}
    rows = simulation.test or _held_out(list(sites.values()))
    results = {
        "private, all sites": exact_metrics(
            *run.result.fitted(), rows, run.result.decision_weights
        ),
        "no privacy, all sites": _baseline(simulation, list(sites.values()), rows),
    }
    for name in list(sites)[:MOST_SITES_ALONE]:
        results[f"no privacy, {name} alone"] = _baseline(simulation, [sites[name]], rows)
    return results


def _baseline(simulation: Simulation, sites: Sequence[SiteData], rows: Records) -> dict[str, float]:
    """The same recipe with no clipping and no noise. Nothing, if there is too little to learn."""
    plan = simulation.plan
    job = job_for(plan.study.replace(clip=MAX_CLIP, adaptive_clipping=False), simulation.model)
    learner = job.learner(Outlook(("all",), {r.purpose: r.noise_multiplier for r in plan.releases}))
    try:
        for stage in (s for s in job.stages if s.units != "held out" and not s.by_site):
            for _ in range(stage.attempts):
                if question := learner.ask(stage.name):
                    statistic = stage.statistic(question.query, question.parameters)
                    total = np.zeros(statistic.size)
                    for data in sites:
                        total += data.total(
                            Asked(stage, statistic, question.query.rows_per_unit), simulation.random
                        )
                    learner.absorb(stage.name, Noised(total, 0.0))
        result = learner.result()
        return exact_metrics(*result.fitted(), rows, result.decision_weights)
    except InputError:
        return {}


def _held_out(sites: Sequence[SiteData]) -> Records:
    return Records.joined([data.records.take(data.held_out.nonzero()[0]) for data in sites])
