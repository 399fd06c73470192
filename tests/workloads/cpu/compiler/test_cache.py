import ctypes
import importlib
import os
from dataclasses import replace

import pytest

from workloads.cpu.compiler import cache, children, linker
from workloads.cpu.simd.targets import chosen_target
from workloads.errors import CompileError

SOURCE = """
import os
from dataclasses import dataclass
from workloads.cpu.compiler.unit import Unit
from workloads.cpu.simd import native

@dataclass(frozen=True)
class Times(Unit):
    factor: object

    def exports(self):
        if self.factor == "crash" and os.getpid() != int(os.environ["TEST_PROCESS"]):
            os._exit(3)
        return {"run": self.run}

    @native
    def run(self, x: int) -> int:
        return x * self.factor
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("units")
    (folder / "multiplying.py").write_text(SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("TEST_PROCESS", str(os.getpid()))
        yield importlib.import_module("multiplying")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(linker, "_expected", {})
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def load_afresh(unit):
    """What the unit makes of 7, and the progress reported while loading it."""
    target, reports = chosen_target(), []
    linker._linker.entries.pop((unit, target), None)
    linker.load([unit, unit], target, lambda *report: reports.append(report))
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    return function(linker.entry_points(unit, target)["run"])(7), reports


COMPILED = [(0, 1), (1, 1)]


def test_a_unit_is_compiled_once(module, folder):
    assert load_afresh(module.Times(3)) == (21, COMPILED)
    assert load_afresh(module.Times(3)) == (21, [])
    assert [path.suffix for path in folder.iterdir()] == [".kernel"]
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_entry_is_replaced(module, folder, damage):
    load_afresh(module.Times(3))
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert load_afresh(module.Times(3)) == (21, COMPILED)
    assert load_afresh(module.Times(3)) == (21, [])


def test_an_expected_unit_joins_the_next_batch_only(module):
    linker.expect(module.Times(8), chosen_target())
    assert load_afresh(module.Times(9)) == (63, [(0, 2), (1, 2), (2, 2)])
    assert load_afresh(module.Times(8)) == (56, [])


def test_an_entry_under_another_key_is_not_believed(folder):
    cache.write("one", b"code")
    assert cache.read("one") == b"code"
    (folder / "one.kernel").rename(folder / "two.kernel")
    assert cache.read("two") is None


@pytest.mark.parametrize("obstacle", ["read-only", "a file"])
def test_a_folder_that_cannot_be_written_costs_only_time(module, folder, obstacle):
    folder.mkdir(0o500) if obstacle == "read-only" else folder.touch()
    assert load_afresh(module.Times(5)) == (35, COMPILED)


def test_the_key_follows_parameters_target_and_source(module):
    unit, target = module.Times(3), chosen_target()
    keys = [cache.cache_key(unit, target), cache.cache_key(module.Times(4), target)]
    keys.append(cache.cache_key(unit, replace(target, registers=8)))
    with open(module.__file__, "a") as source:  # noqa: PTH123
        source.write("# edited\n")
    cache._source_digest.cache_clear()
    assert len({*keys, cache.cache_key(unit, target)}) == 4


@pytest.mark.parametrize(("factor", "message"), [(None, "Traceback"), ("crash", "status 3")])
def test_a_failure_to_compile_names_the_unit_and_is_not_cached(module, folder, factor, message):
    with pytest.raises(CompileError, match=rf"could not compile Times\(.*{message}"):
        load_afresh(module.Times(factor))
    assert not folder.exists()


def test_a_child_that_has_died_while_idle_is_replaced(module):
    load_afresh(module.Times(2))
    for child in children._idle._idle:
        child._process.kill()
        child._process.wait()
    assert load_afresh(module.Times(6)) == (42, COMPILED)
