"""Many requests with seeded random cancellation, timeouts and priorities."""

import pytest

from tests.support.probes import output_of

SCRIPT = "from tests.support.soak import main; main({loop!r}, {requests}, {is_tight})"


@pytest.mark.parametrize("is_tight", [False, True], ids=["roomy", "under a memory limit"])
@pytest.mark.parametrize("loop", ["asyncio", "trio"])
@pytest.mark.parametrize("requests", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_no_wrong_result_no_hang_no_leak(requests, loop, is_tight):
    # In a process of its own, so that its memory is its own.
    print(output_of(SCRIPT.format(loop=loop, requests=requests, is_tight=is_tight)))
