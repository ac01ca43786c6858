"""Any query of any job is refused, or gives a finite sum to which a row adds at most its bound."""

from functools import cache

import numpy as np
import pytest
from harness.fuzzing import clear_or_fine, fuzzed, mutated_json, numbers
from hypothesis import given
from hypothesis import strategies as st

from hushfed.client.data import SiteData
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.simulation.simulate import prepare
from hushfed.task.data.sums import Batches, batched_total

_draw = np.random.default_rng(0)
ROWS = 3000
X = _draw.normal(size=ROWS)
TABLE = {
    "id": np.arange(ROWS) // 2,
    "x": np.where(_draw.random(ROWS) < 0.1, np.nan, X),
    "days": _draw.exponential(100, ROWS).round(1),
    "ward": _draw.choice(["a", "b", "c"], ROWS),
    "sick": (X + _draw.logistic(size=ROWS) > 0).astype(int),
}
STUDIES = {
    "additive": {"label": "sick", "rounds": 4},
    "many classes": {"label": "ward", "model": "linear", "adaptive_clipping": True, "rounds": 2},
    "a number": {"label": "days", "model": "mlp", "rounds": 2},
    "describe": {"job": "describe", "label": "sick", "time": "days", "by": "ward"},
    "hazard": {"job": "estimate", "label": "sick", "time": "days"},
    "linear": {"job": "estimate", "label": "days"},
    "evaluate": {"job": "evaluate", "run": "additive", "by": "ward"},
    "evaluate many classes": {"job": "evaluate", "run": "many classes"},
    "evaluate a number": {"job": "evaluate", "run": "a number"},
}


@cache
def real_run(name):
    """The run, one site's data, and the last query of each stage with its parameters."""
    settings, asked, answer = dict(STUDIES[name]), {}, SiteData.statistic
    if "run" in settings:
        settings["run"] = real_run(settings["run"])[0]
    simulation = prepare(TABLE, unit="id", sites=2, epsilon=20, seed=0, **settings)

    def noting(data, stage, query, parameters):
        asked[stage] = query, None if parameters is None else parameters.copy()
        return answer(data, stage, query, parameters)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SiteData, "statistic", noting)
        run = simulation.run()
    return run, next(iter(simulation.sites.values())).prepared(simulation.plan)[0], asked


@st.composite
def odd_parameters(draw, usual):
    if usual is None:
        return draw(st.sampled_from([None, np.zeros(3)]))
    odd = usual.copy()
    with np.errstate(all="ignore"):
        odd[draw(st.integers(0, len(odd) - 1)) :: draw(st.integers(1, 9))] = float(draw(numbers))
    return draw(st.sampled_from([usual, usual, usual, odd, odd, odd[1:], None]))


@pytest.mark.parametrize("name", STUDIES)
def test_a_query_is_refused_or_keeps_its_bound(name):
    _, site, real = real_run(name)
    answered = set()

    @fuzzed
    @given(st.data(), st.sampled_from(list(real)), st.integers(0, 99))
    def check(data, stage, row):
        query = data.draw(mutated_json(real[stage][0]))
        parameters = data.draw(odd_parameters(real[stage][1]))
        with clear_or_fine():
            try:
                asked = site.statistic(stage, query, parameters)
            except ValueError:
                return
            answered.add(stage)
            statistic, records = asked.statistic, site.records_for(asked.stage)
            assert 0 < statistic.bound < np.inf
            batches = Batches.holding(7, statistic.batch_rows(records))
            alone = batched_total(
                statistic, records, np.array([row]), batches, SecureRandom(0), repr
            )
            assert np.linalg.norm(alone) <= statistic.bound
            total = site.total(asked, SecureRandom(0))
            assert total.shape == (statistic.size,)
            assert np.isfinite(total).all()

    check()
    assert len(answered) > 1
