import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from memory.pool import ArenaPool
from memory.waiting import Admission, OverloadedError, Turn


class Arena:
    holder = None


def reserved(pool, patience=0, wake=lambda: None):
    pool.reserve(turn := Turn(wake, patience))
    return turn


def test_arenas_are_made_only_as_needed_and_up_to_the_limit():
    pool = ArenaPool(Arena, 2)
    pool.release(first := pool.acquire())
    assert pool.acquire() is first and pool.created == 1
    second = pool.acquire()
    assert second is not first and pool.try_acquire() is None and pool.leased == 2


def test_waiters_are_served_in_turn_and_one_that_gives_up_is_passed_over():
    pool = ArenaPool(Arena, 1)
    arena = pool.acquire()
    first, second, third = reserved(pool), reserved(pool), reserved(pool)
    pool.abandon(first)
    pool.release(arena)
    assert second.arena is arena and third.arena is None
    pool.abandon(second)  # too late: it has the arena, and must pass it on
    assert third.take() is arena


def order_served(patiences):
    pool = ArenaPool(Arena, 1)
    arena, order = pool.acquire(), []
    turns = [reserved(pool, p, lambda i=i: order.append(i)) for i, p in enumerate(patiences)]
    for _ in turns:
        pool.release(arena)
        arena = turns[order[-1]].take()
    return order


def test_the_impatient_pass_a_queue_of_any_length():
    assert order_served([4] * 100 + [0])[0] == 100


def test_a_line_is_passed_only_as_often_as_its_patience():
    assert order_served([2, 2, 0, 0, 0, 0, 0]) == [2, 3, 0, 4, 5, 1, 6]
    order = order_served([8, 2, 2, 2, 2, *[0] * 20])
    assert order.index(0) == 8 and order.index(1) == 2


def test_pools_share_a_bound_on_their_queues():
    admission = Admission(2)
    one, other = (ArenaPool(Arena, 1, admission=admission) for _ in range(2))
    held, turn, _ = (one.acquire(), other.acquire()), reserved(one), reserved(other)
    with pytest.raises(OverloadedError, match="queue of 2"):
        one.acquire()
    one.abandon(turn)
    turn = reserved(one)
    one.release(held[0])
    assert turn.arena is held[0] and admission.waiting == 1


def test_a_lost_lease_is_replaced():
    pool = ArenaPool(Arena, 1)
    pool.acquire()
    assert pool.try_acquire() is not None


def test_a_failure_to_allocate_costs_no_place():
    outcomes = [Arena(), MemoryError()]

    def create():
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    pool = ArenaPool(create, 1)
    with pytest.raises(MemoryError):
        pool.acquire()
    assert isinstance(pool.acquire(), Arena)


def test_trimming_frees_only_idle_arenas():
    pool = ArenaPool(Arena, 3)
    held = pool.acquire()
    pool.release(pool.acquire())
    pool.trim()
    assert (pool.created, pool.leased) == (1, 1)
    assert pool.acquire() is not held


def test_no_arena_has_two_holders_and_no_waiter_is_forgotten():
    pool, interval = ArenaPool(Arena, 2), sys.getswitchinterval()

    def use(me):
        for turn in range(500):
            arena = pool.acquire()
            assert arena.holder is None and pool.created <= 2
            arena.holder = me
            if turn % 50 == 0:
                pool.trim()
            sum(range(100))
            assert arena.holder == me
            arena.holder = None
            pool.release(arena)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(use, range(6)))
    finally:
        sys.setswitchinterval(interval)
    assert pool.leased == 0
