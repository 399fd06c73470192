import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import Address, TensorHandle, TensorInfo, ancestry, planner
from memory.audit import Access, audit
from memory.handles import ARENA
from memory.planner import Lifetime, plan_memory


@pytest.fixture(autouse=True, scope="module", params=["packed", "recycled", "forgetful"])
def method(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "packed":
            patch.setattr(planner, "_MOST_PACKED", 0)
        if request.param == "forgetful":
            patch.setattr(ancestry, "_REMEMBERED", 4)
            patch.setattr(ancestry, "_MASK", 0b1111)
        yield


@st.composite
def dags(draw):
    """For each step: the steps whose outputs it reads, others that it follows, and its size."""
    steps = []
    for index in range(draw(st.integers(1, 14))):
        earlier = st.sets(st.integers(0, index - 1), max_size=3) if index else st.just(set())
        steps.append(
            (draw(earlier), draw(earlier), draw(st.sampled_from([0, 1, 64, 65, 200, 999])))
        )
    return steps


def planned(steps):
    lifetimes = [
        Lifetime(size, [index], [i for i, (reads, _, _) in enumerate(steps) if index in reads])
        for index, (_, _, size) in enumerate(steps)
    ]
    return plan_memory(lifetimes, [reads | after for reads, after, _ in steps])


@given(dags())
def test_every_plan_passes_the_audit(steps):
    plan = planned(steps)
    handles = [TensorHandle(TensorInfo([size], "uint8")) for _, _, size in steps]
    for handle, offset in zip(handles, plan.offsets, strict=True):
        handle.place(Address(ARENA, offset))
        assert offset % 64 == 0 and offset + handle.info.nbytes <= plan.nbytes
    accesses = [
        Access([handles[i] for i in reads], [handle], reads | after)
        for handle, (reads, after, _) in zip(handles, steps, strict=True)
    ]
    assert list(audit(accesses)) == []


@given(dags(), st.randoms(use_true_random=False))
def test_every_legal_order_reads_what_was_written(steps, random):
    plan, done = planned(steps), set()
    owners = [None] * plan.nbytes
    spans = [slice(at, at + step[2]) for at, step in zip(plan.offsets, steps, strict=True)]
    while ready := [i for i, (r, a, _) in enumerate(steps) if i not in done and r | a <= done]:
        step = random.choice(ready)
        owners[spans[step]] = [step] * steps[step][2]
        for read in steps[step][0]:
            assert set(owners[spans[read]]) <= {read}
        done.add(step)


def test_a_chain_needs_two_buffers():
    steps = [({index - 1} if index else set(), set(), 768) for index in range(20)]
    assert planned(steps).nbytes == 2 * 768


def test_branches_that_may_overlap_share_nothing():
    two_chains = [(set(), set(), 64), ({0}, set(), 64), (set(), set(), 64), ({2}, set(), 64)]
    assert planned(two_chains).nbytes == 256
    two_chains[2] = (set(), {1}, 64)
    assert planned(two_chains).nbytes == 128


def test_a_buffer_with_two_writers_waits_for_both():
    old, joined = Lifetime(64, [0], [1]), Lifetime(64, [2, 3], [4])
    assert plan_memory([old, joined], [[], [0], [1], [], [2, 3]]).nbytes == 128
    assert plan_memory([old, joined], [[], [0], [1], [1], [2, 3]]).nbytes == 64


def test_a_chain_that_largest_first_packs_badly_takes_no_more_than_is_live(monkeypatch):
    monkeypatch.setattr(planner, "_MOST_PACKED", 600)
    sizes = [640, 576, 576, 640]  # each is read by the step after its own
    buffers = [Lifetime(size, [step], [step + 1]) for step, size in enumerate(sizes)]
    plan = plan_memory(buffers, [[], [0], [1], [2], [3]])
    assert plan.nbytes == 640 + 576
