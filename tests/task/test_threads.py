"""Workers share out BLAS's threads, and the caller gets them back."""

import numpy  # noqa: F401  (it loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from hushfed.task import threads
from hushfed.task.threads import in_threads


def blas_threads(_=None):
    return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


@pytest.fixture(autouse=True)
def four_workers(monkeypatch):
    if not any(pool["user_api"] == "blas" for pool in threadpool_info()):
        pytest.skip("this machine's BLAS has no setting for its threads")
    monkeypatch.setattr(threads, "THREADS", 4)


@pytest.mark.parametrize(
    ("allowed", "blocks", "each"), [(8, 1, 8), (8, 2, 4), (8, 9, 2), (1, 9, 1)]
)
def test_each_worker_gets_its_share_of_what_the_caller_allows(allowed, blocks, each):
    with threadpool_limits(allowed, "blas"):
        assert [*in_threads(blas_threads, range(blocks))] == [each] * blocks
        assert blas_threads() == allowed


def test_calls_that_overlap_restore_the_limit_in_any_order():
    with threadpool_limits(8, "blas"):
        first, second = in_threads(abs, range(3)), in_threads(abs, range(3))
        assert (next(first), next(second)) == (0, 0)
        assert [*first, *second] == [1, 2, 1, 2]
        assert blas_threads() == 8


def test_a_block_that_fails_restores_the_limit():
    with threadpool_limits(8, "blas"):
        with pytest.raises(ZeroDivisionError):
            [*in_threads(lambda n: 1 / n, range(4))]
        assert blas_threads() == 8
        assert [*in_threads(blas_threads, range(4))] == [2] * 4
