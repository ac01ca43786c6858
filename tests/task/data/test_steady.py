import numpy as np
import pytest
from scipy.special import softmax

from hushfed.task.data.steady import chances_of, edges_below


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 7, 8, 33, 72])
def test_the_search_agrees_with_numpy(count):
    random = np.random.default_rng(count)
    edges = np.sort(random.normal(size=count))
    values = np.concatenate([random.normal(size=500), edges, [-np.inf, np.inf]])
    assert (edges_below(edges, values) == edges.searchsorted(values)).all()
    assert edges_below(edges, np.array([np.nan])) == [0]


def test_no_product_of_three_chances_is_subnormal():
    logits = np.array([[0, -720, -1e300], [1, 2, 3]])
    chances = chances_of(logits)
    assert chances.min() ** 3 >= np.finfo(float).tiny
    assert chances == pytest.approx(softmax(logits, axis=1))
