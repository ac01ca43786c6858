"""The overview, for Prometheus. There is no duration here, as one would tell of a site's size."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hushfed.protos.admin_pb2 import Overview

_RUN_FIGURES = {
    "round": "Rounds used so far.",
    "rounds": "Rounds in the plan.",
    "epsilon": "At least the epsilon spent so far.",
    "planned_epsilon": "The epsilon of the whole plan, which the run reports.",
    "delta": "The delta at which both epsilons hold.",
}


def exposition(overview: Overview) -> bytes:
    return generate_latest(_Gauges(overview))


@dataclass(frozen=True)
class _Gauges(Collector):
    overview: Overview

    def collect(self) -> Iterator[GaugeMetricFamily]:
        sites = GaugeMetricFamily(
            "hushfed_site_state", "1 for the state that a site is in.", labels=["site", "state"]
        )
        for site in self.overview.sites:
            sites.add_metric([site.name, site.state], 1)
        yield sites
        runs = GaugeMetricFamily(
            "hushfed_run_state", "1 for the state that a run is in.", labels=["run", "state"]
        )
        for run in self.overview.runs:
            runs.add_metric([run.id, run.state], 1)
        yield runs
        for name, meaning in _RUN_FIGURES.items():
            figures = GaugeMetricFamily(f"hushfed_run_{name}", meaning, labels=["run"])
            for run in self.overview.runs:
                figures.add_metric([run.id], getattr(run, name))
            yield figures
