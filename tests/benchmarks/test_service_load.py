import asyncio
import time

from benchmarks import catalogue, services
from tests.support.probes import onnx_text


async def test_load_is_counted_from_all_callers():
    asked, enough = [], asyncio.Event()

    async def request():
        asked.append(None)
        if len(asked) == 20:
            enough.set()
        await asyncio.sleep(0.01)

    began = time.perf_counter()
    load = await services.under_load(request, 4, enough.wait())
    assert len(asked) / (time.perf_counter() - began) <= load.rate <= 4 / 0.009 and load.p99 > 0.009


async def test_every_contender_gives_the_right_answer_and_is_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(services, "_SETTLE_SECONDS", 0.001)
    proto = onnx_text("g (float[1, 8] x) => (float[1, 8] y) { y = Neg(x) }")
    (path := tmp_path / "negate.onnx").write_bytes(proto.SerializeToString())
    case = catalogue.select([str(path)])[0].case([], 1)
    loads = await services.compare(case, 0.001)
    assert [*loads[8]] == [*services.contenders(case)] and "run_async" in loads[8]
    assert all(load.rate > 0 for load in loads[64].values())
