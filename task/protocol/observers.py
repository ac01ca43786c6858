"""What each kind of observer can learn from a run."""

from collections.abc import Sequence

from hushfed.dp.mechanisms.trust import noise_factor
from hushfed.dp.release import Release, epsilon_of, scaled
from hushfed.task.study import Study


def observer_epsilons(
    study: Study, releases: Sequence[Release], fewest: int, most: int
) -> dict[str, float | None]:
    """ε for each, if every release sums `fewest` to `most` sites. `None` is no guarantee.

    The coordinator can choose the sites, so it gets no credit for more noise than they insist on.
    """

    def epsilon(known: int) -> float:
        sizes = range(fewest, most + 1)
        factor = min(noise_factor(study.trust, k, study.colluders, known=known) for k in sizes)
        if factor == 1:
            return planned
        return epsilon_of(scaled(releases, factor), study.delta, study.accounting)

    planned = epsilon_of(releases, study.delta, study.accounting)
    coordinator = None if study.trust == "central" else planned
    return {"public": epsilon(0), "another_site": epsilon(1), "coordinator": coordinator}
