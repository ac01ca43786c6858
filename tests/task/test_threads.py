"""Workers share out BLAS's threads, and the caller gets them back."""

from contextlib import ExitStack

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
        with in_threads(blas_threads, range(blocks)) as seen:
            assert [*seen] == [each] * blocks
        assert blas_threads() == allowed


def test_calls_that_overlap_restore_the_limit_in_any_order():
    with threadpool_limits(8, "blas"):
        with ExitStack() as first, ExitStack() as second:
            for stack in (first, second):
                assert [*stack.enter_context(in_threads(abs, range(3)))] == [0, 1, 2]
            first.close()
        assert blas_threads() == 8


def test_a_failure_restores_the_limit_though_results_are_left():
    with threadpool_limits(8, "blas"):
        with pytest.raises(ZeroDivisionError), in_threads(abs, range(20)) as left:
            [1 / n for n in left]
        assert blas_threads() == 8
        with in_threads(blas_threads, range(4)) as seen:
            assert [*seen] == [2] * 4
