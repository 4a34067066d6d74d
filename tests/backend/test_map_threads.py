"""`map_threads` shares its tasks between the calling thread and a pool."""

import threading
import time

import pytest

from gpudr._backend.threads import map_threads


def test_results_keep_their_order_and_the_caller_works():
    barrier = threading.Barrier(3, timeout=30)

    def get_thread_id(item):
        barrier.wait()
        return item, threading.get_ident()

    items, thread_ids = zip(*map_threads(get_thread_id, range(6), 3), strict=True)
    assert items == tuple(range(6))
    assert len(set(thread_ids)) == 3
    assert threading.get_ident() in thread_ids


@pytest.mark.parametrize("fails_in_caller", [False, True])
def test_an_error_in_any_thread_is_raised(fails_in_caller):
    barrier, caller_id = threading.Barrier(2, timeout=30), threading.get_ident()

    def raise_in_one_thread(_):
        barrier.wait()
        if (threading.get_ident() == caller_id) == fails_in_caller:
            raise MemoryError

    with pytest.raises(MemoryError):
        list(map_threads(raise_in_one_thread, range(2), 2))


def test_the_error_of_the_first_failed_item_is_raised():
    has_second_failed = threading.Event()

    def raise_in_reverse_order(item):
        if item == 0:
            assert has_second_failed.wait(30)
        has_second_failed.set()
        raise ValueError(f"item {item}")

    with pytest.raises(ValueError, match="item 0"):
        list(map_threads(raise_in_reverse_order, range(2), 2))


def test_an_interrupt_cancels_the_remaining_items():
    started, caller_id = [], threading.get_ident()

    def interrupt_caller(item):
        started.append(item)
        if threading.get_ident() == caller_id:
            raise KeyboardInterrupt
        time.sleep(0.05)

    with pytest.raises(KeyboardInterrupt):
        list(map_threads(interrupt_caller, range(200), 2))
    assert len(started) < 200
