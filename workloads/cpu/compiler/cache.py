"""Object code on disk. It is disposable: whatever is missing or damaged is compiled again."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
from pathlib import Path

import llvmlite

from workloads.cpu.compiler.unit import Unit
from workloads.cpu.simd.targets import Target

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_key(unit: Unit, target: Target) -> str:
    packages = sorted({module.rpartition(".")[0] or module for module in unit.modules()})
    parts = (unit, target, sys.platform, _toolchain(), *map(_source_digest, packages))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


@functools.cache
def _toolchain() -> tuple[object, ...]:
    numba = importlib.util.find_spec("numba")
    assert numba and numba.origin
    numba_version = hashlib.sha256(Path(numba.origin).with_name("_version.py").read_bytes())
    shared = ("workloads.cpu.simd", "workloads.cpu.compiler", "workloads.cpu.kernels")
    python = sys.implementation.cache_tag, sys.abiflags
    return python, llvmlite.__version__, numba_version.digest(), *map(_source_digest, shared)


@functools.cache
def _source_digest(name: str) -> bytes:
    """Of a module, or of all the modules of a package."""
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    origin = Path(spec.origin)
    paths = sorted(origin.parent.glob("*.py")) if spec.submodule_search_locations else [origin]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).digest()


def cache_folder() -> Path:
    if chosen := os.environ.get("PIPELINE_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("workload-pipeline")


def read(key: str) -> bytes | None:
    try:
        entry = (cache_folder() / f"{key}.kernel").read_bytes()
    except OSError:
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Stores an entry whole or not at all. A read-only or full disk only costs time."""
    folder = cache_folder()
    partial = folder / f"{key}.{os.urandom(8).hex()}.partial"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.write_bytes(_checksum(key, code) + code)
        partial.replace(folder / f"{key}.kernel")
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
