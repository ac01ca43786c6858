"""No stage's memory grows with the sample, whatever the network's shape."""

import tracemalloc

import numpy as np
import pytest
from support import people, site, site_data, study

from hushfed import InputError
from hushfed.client.data import Asked
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.sums import Batches
from hushfed.task.models import network
from hushfed.task.models.rehearsal import declared_predictor
from hushfed.task.protocol.plan import make_plan

ROWS, VALUES = 2000, 2**15
CLASSES = ["no", "yes", *(f"other {n}" for n in range(198))]
SHAPES = {
    "wide and narrow": {"model": "mlp", "hidden": [128, 1] * 8},
    "adaptive": {"model": "mlp", "hidden": [512, 1, 512], "adaptive_clipping": True},
    "many classes": {"model": "linear", "classes": CLASSES},
}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(network, "CHUNK_VALUES", VALUES)


def peak_of(work, *arguments):
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def stages_of(shape):
    data = site_data(site(people(ROWS)), study(sampling_rate=1, **SHAPES[shape]))
    names = "training", "scores", "calibration", "evaluation"
    asked = [
        Asked(stage, statistic, 1) for stage, statistic in data.trials() if stage.name in names
    ]
    assert len(asked) == len(names)
    return data, asked


@pytest.mark.long(after=2)
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_stage_keeps_to_its_chunk(shape, fixed):
    data, stages = stages_of(shape)
    for asked in stages:
        batches = Batches.holding(ROWS, asked.statistic.batch_rows(data.records)) if fixed else None
        assert peak_of(data.total, asked, SecureRandom(0), batches) < 64 * VALUES, asked.stage.name


@pytest.mark.usefixtures("small_chunks")
def test_so_does_predicting():
    data = stages_of("wide and narrow")[0]
    predictor = declared_predictor(data.study)
    parameters = predictor.model.initial_parameters()
    assert peak_of(predictor.probabilities, parameters, data.records) < 16 * VALUES


@pytest.mark.parametrize("shape", SHAPES)
def test_chunks_add_up_to_the_whole(shape, monkeypatch):
    def totals():
        data, stages = stages_of(shape)
        return [asked.statistic.total(data.records) for asked in stages]

    whole = totals()
    monkeypatch.setattr(network, "CHUNK_VALUES", VALUES)
    for in_chunks, expected in zip(totals(), whole, strict=True):
        np.testing.assert_allclose(in_chunks, expected, rtol=1e-3, atol=1e-2)


def test_a_model_that_the_survey_could_make_too_large_is_refused_before_it():
    names, wide = [f"c{n}" for n in range(30)], {"model": "mlp", "hidden": [8192]}
    with pytest.raises(InputError, match="declare their categories"):
        make_plan(study(columns=dict.fromkeys(names, "category"), **wide))
    make_plan(study(columns={name: {"categories": ["a", "b"]} for name in names}, **wide))
