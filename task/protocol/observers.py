"""What each kind of observer can learn from a run."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from hushfed.dp.mechanisms.trust import Trust, honest_sites
from hushfed.dp.release import epsilon_of, scaled
from hushfed.task.jobs.table import job_for
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import Receipt

Observers = dict[str, float | None]


def observer_epsilons(plan: Plan, honest: Sequence[int], fewest: int) -> Observers:
    """ε for each, if each site's m is at most its `honest`, and a total has `fewest` or more.

    `None` is no guarantee. The coordinator can choose the sites, so it gets no credit for more
    noise than each of them insists on.
    """
    study, planned = plan.study, plan.epsilon()
    trust: Trust = study.trust or "central"
    if trust == "central":
        return {"public": planned, "another_site": planned, "coordinator": None}
    smallest_first = sorted(Counter(honest).items(), reverse=True)

    def variance(sites: int, known: int) -> float:
        """The least in a total of that many sites, to someone who knows `known` of their shares."""
        total, left, most = 0.0, max(sites - known, 1), honest_sites(trust, sites, study.colluders)
        for m, count in smallest_first:
            total, left = total + min(count, left) / min(m, most), left - min(count, left)
        return total if known and not study.colluders else max(total, 1.0)

    def epsilon(known: int) -> float:
        factor = math.sqrt(min(variance(k, known) for k in range(fewest, len(honest) + 1)))
        if factor == 1:
            return planned
        # A release that is made site by site has no other site's noise in it.
        alone = {stage.name for stage in job_for(study).stages if stage.by_site}
        releases = [r if r.purpose in alone else scaled([r], factor)[0] for r in plan.releases]
        return epsilon_of(releases, study.delta, study.accounting)

    return {"public": epsilon(0), "another_site": epsilon(1), "coordinator": planned}


def attested_epsilons(
    plan: Plan, sites: Sequence[str], receipts: Mapping[str, Receipt], fewest: int
) -> Observers:
    """As the sites' receipts bear out. Against the coordinator, only their word can count."""
    terms = [receipts[site].terms if site in receipts else None for site in sites]
    epsilons = observer_epsilons(plan, [t.honest if t else len(sites) for t in terms], fewest)
    attested = all(t and t.trust == plan.study.trust for t in terms)
    return epsilons if attested else epsilons | {"coordinator": None}
