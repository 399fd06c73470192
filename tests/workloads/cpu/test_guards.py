"""The guard pages really stop a kernel that strays by one byte, from any kind of buffer."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import ctypes, resource, sys
import numpy as np
import pipeline
from memory.allocation import address_of
from tests.support.guards import guard_pages
from tests.support.probes import ProbeWorkload, model_of, probe

side, buffer, reach = sys.argv[1], sys.argv[2], int(sys.argv[3])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

def stray(self, arguments, begin, end, bases, scratch):
    (x,), (y,) = self.descriptor.inputs, self.descriptor.outputs
    for handle in (x, y):
        base, offset = handle.address
        if base == {"arena": 1, "input": 2, "output": 3}[buffer]:
            start = ctypes.c_size_t.from_address(int(bases) + 8 * base).value + offset
            ctypes.string_at(start - reach if side == "start" else start + 11 + reach, 1)
    return 0

ProbeWorkload._run = stray
with guard_pages(side):
    model_of(lambda x: probe(probe(x)), (3,)).run_sync(np.ones(3, np.float32))
"""


def status(*arguments):
    command = [sys.executable, "-c", SCRIPT, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[3]).returncode


@pytest.mark.slow
@pytest.mark.parametrize("buffer", ["input", "arena", "output"])
@pytest.mark.parametrize("side", ["start", "end"])
def test_one_byte_too_far(side, buffer):
    assert (status(side, buffer, "0"), status(side, buffer, "1")) == (0, -signal.SIGSEGV)
