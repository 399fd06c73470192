"""Outputs to .npy and .npz files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from memory import Array, InvalidArgumentError


def require_not_input(option: str, path: Path, inputs: Iterable[Path]) -> None:
    require_no_inputs(option, [path], inputs)


def require_no_inputs(option: str, written: Iterable[Path], inputs: Iterable[Path]) -> None:
    """None of the files to be written may be an input, or lie in a folder that is one."""
    taken = {_identity(each) for each in inputs if each.exists()}
    for path in written:
        if path.exists() and taken & {_identity(path), _identity(path.absolute().parent)}:
            raise InvalidArgumentError(f"{option} would overwrite the input {path}")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


class Saver:
    """Writes each run's outputs as they come, so a long video need not fit in memory.

    The file is not touched until there is something to put in it, and is valid once closed.
    """

    def __init__(self, path: Path | None) -> None:
        if path and path.suffix not in (".npy", ".npz"):
            raise InvalidArgumentError(f"--save {path}: expected an .npy or .npz file")
        self._path = path
        self._archive: ZipFile | None = None

    def add(self, outputs: Mapping[str, Array], prefix: str = "") -> None:
        if self._path is None:
            return
        if self._path.suffix == ".npy":
            if len(outputs) > 1 or prefix:
                raise InvalidArgumentError(f"--save {self._path}: several arrays need an .npz file")
            np.save(self._path, next(iter(outputs.values())))
            return
        self._archive = self._archive or ZipFile(self._path, "w")
        for name, array in outputs.items():
            with self._archive.open(f"{prefix}{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)

    def close(self) -> None:
        if self._archive:
            self._archive.close()
