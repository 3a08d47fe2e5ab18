import threading

import pytest

from modelbuild.base import parallel
from modelbuild.base.parallel import in_parallel, thread_count


@pytest.mark.parametrize(("given", "expected"), [("3", 3), ("0", 1), ("64", 16), ("", 5), ("many", 5)])
def test_the_thread_count_follows_omp_num_threads(monkeypatch, given, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    monkeypatch.setattr(parallel, "cores", lambda: 5)
    assert thread_count() == expected


def test_results_keep_their_order_when_a_later_item_ends_first(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    third_began = threading.Event()

    def work(item):
        if item == 2:
            third_began.set()
        assert item or third_began.wait(60)
        return -item

    assert list(in_parallel(work, range(20))) == [-item for item in range(20)]


@pytest.mark.parametrize("threads", ["1", "4"])
def test_the_first_error_is_raised_and_few_items_are_taken_ahead(monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    items = iter(range(1000))

    def work(item):
        if item >= 5:
            raise ValueError(item)

    with pytest.raises(ValueError, match=r"^5$"):
        list(in_parallel(work, items))
    assert next(items) < 20


def test_the_work_follows_a_share_that_changes(monkeypatch):
    monkeypatch.setattr(parallel, "_share", 1)
    shares = {3: 2, 6: 1}

    def items():
        for item in range(10):
            if item in shares:
                parallel.set_share(shares[item])
            yield item

    results = list(in_parallel(lambda item: (item, threading.current_thread() is threading.main_thread()), items()))
    assert results == [(item, not 3 <= item <= 6) for item in range(10)]


def test_a_nested_call_does_not_wait_for_the_threads_that_it_runs_on(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    sums = in_parallel(lambda count: sum(in_parallel(abs, range(count))), range(8))
    assert list(sums) == [sum(range(count)) for count in range(8)]
