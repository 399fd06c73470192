"""One run's way through a model's stages, whoever executes them."""

from pipeline.runtime.job import Arrays
from pipeline.runtime.stages import Entry, Stage, Stages
from workloads.errors import ExecutionError


class Passage:
    __slots__ = ("_fresh", "_stages", "entry", "patience", "values")

    def __init__(self, stages: Stages, values: Arrays, fresh: Arrays, patience: int) -> None:
        self._stages, self._fresh, self.patience = stages, fresh, patience
        self.entry: Entry | None = stages.first
        self.values = values
        """The inputs of the stage at `entry`, and after the last stage the results."""

    def find(self) -> Stage | None:
        assert self.entry
        return self._stages.find(self.entry, self.values)

    def prepare(self) -> Stage:
        assert self.entry
        return self._stages.prepare(self.entry, self.values)

    def advance(self, stage: Stage, results: Arrays | None) -> None:
        if results is None:
            expected = ", ".join(f"{name!r} as {info}" for name, info in stage.plan.inputs.items())
            raise ExecutionError(
                f"an input or the state changed during the run: expected {expected}"
            )
        first = self._stages.first
        if self.entry is first and not (first.deciding or stage.following or stage.bounded):
            self._stages.recent = stage, self._fresh
        self.values, self.entry = stage.hand_on(self.values, results), stage.following
