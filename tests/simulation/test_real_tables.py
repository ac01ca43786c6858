"""Default settings on real data: the median of three runs at δ = 1e-5."""

from statistics import median

import numpy as np
import pandas as pd
import pytest
from support import Tap, train

import hushfed
from hushfed.protos.messages import Request
from hushfed.simulation.simulate import prepare
from hushfed.task.tables import read_table


def adult(folder):
    data, test = (read_table(folder / f"adult-{part}.csv") for part in ("train", "test"))
    return data, {"test": test, "label": "income", "sites": 1}


def every_fifth(frame, **settings):
    return frame[frame.index % 5 > 0], {"test": frame[frame.index % 5 == 0], **settings}


def heart(folder):
    frame = pd.read_csv(folder / "heart.csv")
    frame["HeartDisease"] = frame["HeartDisease"] > 0
    return every_fifth(frame, label="HeartDisease", site_column="dataset")


def housing(folder):
    return every_fifth(pd.read_csv(folder / "housing.csv"), label="median_house_value", sites=1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("table", "metric", "least"),
    [(adult, "auc", 0.912), (heart, "auc", 0.86), (housing, "r2", 0.76)],
)
def test_defaults_give_a_good_model_and_more_budget_no_worse(real_tables, table, metric, least):
    data, settings = table(real_tables)
    one, three = (
        median(
            hushfed.simulate(data, epsilon=e, delta=1e-5, seed=s, **settings).metrics["test"][
                metric
            ]
            for s in range(3)
        )
        for e in (1, 3)
    )
    assert one >= least
    assert three >= one - 0.002  # the spread between runs


@pytest.mark.long
def test_ten_masked_sites_that_each_miss_one_round_in_a_hundred_lose_little(real_tables):
    data, settings = adult(real_tables)

    def auc_and_rounds(seed, missed):
        given = prepare(data, **settings | {"sites": 10}, trust="distributed", seed=seed)
        chance = np.random.default_rng(seed)

        def flaky(message, reply):
            return [] if Request.of(message).stage and chance.random() < missed else [reply]

        run = train(Tap(list(given.sites.values()), flaky), given.plan, random=given.random)
        return run.result.tested_on(given.test).facts.test_metrics["auc"], run.summary()["rounds"]

    steady, flaky = (np.mean([auc_and_rounds(s, p) for s in range(3)], axis=0) for p in (0, 0.01))
    assert flaky[1] < steady[1] - 3
    assert flaky[0] > steady[0] - 0.003
