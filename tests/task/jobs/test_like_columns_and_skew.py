"""Tables on which the default model's steps or its label's scale could go wrong."""

import numpy as np
import pytest

import hushfed
from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.fitting import EncodingFit
from hushfed.task.encoding.survey import CELL_HIGHS, LABEL, NUMBER_CELLS, Survey


def near_copies(seed, rows):
    """The best R² is about 0.93."""
    random = np.random.default_rng(seed)
    shared, own = random.normal(size=(2, rows))
    table = {f"x{n}": shared + 0.15 * random.normal(size=rows) for n in range(80)}
    return table | {"own": own, "y": 1.5 * shared + own + 0.5 * random.normal(size=rows)}


def test_eighty_near_copies_of_a_column_do_not_make_the_steps_overshoot():
    run = hushfed.simulate(
        near_copies(0, 5000), label="y", test=near_copies(1, 2000), epsilon=3, sites=1, seed=1
    )
    assert run.metrics["test"]["r2"] > 0.9


@pytest.mark.parametrize(("deviations", "kept"), [(4.6, False), (9, True)])
def test_a_far_cell_of_the_label_counts_only_if_noise_could_not_have_made_it(deviations, kept):
    study = hushfed.Study(label="y", task="regression", columns={"x": {"range": [0, 1]}})
    total = np.zeros(Survey(study).size)
    total[0], cells = 8000, total[1 : 1 + NUMBER_CELLS - 1]
    cells[CELL_HIGHS == 4], cells[CELL_HIGHS == 4.0**20] = 8000, 100 * deviations
    found = EncodingFit(study, [Noised(total, 100)], 50).distributions[LABEL]
    assert found.ends[1] == (4.0**20 if kept else 4)
