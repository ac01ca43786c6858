"""What makes large inputs quick changes no result."""

import numpy as np
import pytest

from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.encoding.survey import CELL_HIGHS, CELL_LOWS, Survey
from hushfed.task.models.predictor import Predictor
from hushfed.task.study import Study


@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("classes", [2, 5])
def test_sparse_batches_match_dense_ones(model, classes):
    random = np.random.default_rng(0)
    numbers = np.where(random.random((60, 1)) < 0.2, np.nan, random.normal(size=(60, 1)))
    codes = random.integers(513, size=(60, 2), dtype=np.int16)
    records = Records(numbers, codes, random.integers(classes, size=60).astype(float))
    encoding = Encoding(
        numbers={"x": Scale(centre=0, spread=1, flag_missing=True)},
        categories={"a": tuple(range(300)), "b": tuple(range(200, 400))},
    )
    columns = {"x": "number", "a": "category", "b": "category"}
    study = Study().replace(label="y", classes=list(range(classes)), columns=columns, model=model)
    sparse, dense = (Predictor(study.replace(trust=t), encoding) for t in ("central", "local"))
    assert np.array_equal(sparse.encoder.inputs(records).toarray(), dense.encoder.inputs(records))

    parameters = random.normal(size=dense.model.size) / 4
    for rows in (np.arange(60), np.arange(1), np.arange(0)):
        part = records.take(rows)
        ours, theirs = (p.clipped_sum(parameters, part, 0.5) for p in (sparse, dense))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
        ours, theirs = (p.outputs(parameters, part) for p in (sparse, dense))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert not sparse.clipped_sum(parameters * np.nan, records, 0.5).any()


def test_a_number_at_or_beside_a_power_falls_in_its_own_cell():
    survey = Survey(Study().replace(label="y", classes=[0, 1], columns={"x": "number"}))
    for cell in np.flatnonzero(CELL_HIGHS > 0):
        values = [[np.nextafter(CELL_LOWS[cell], np.inf)], [CELL_HIGHS[cell]]]
        records = Records(np.array(values), np.empty((2, 0), np.int16), np.zeros(2))
        assert survey.split(survey.total(records)).numbers[0, cell] == 2


@pytest.mark.parametrize("rate", [0, 0.0005, 1 / 256, 0.005, 0.1, 0.5, 0.999])
def test_a_sample_has_its_rate_between_multiples_of_one_in_256(rate):
    size = 4_000_001
    joined = len(SecureRandom(0).sample(size, rate))
    assert abs(joined - rate * size) <= 4 * np.sqrt(size * rate * (1 - rate))
