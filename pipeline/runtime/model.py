"""A loaded model."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NoReturn, Self, TypeAlias

import numpy as np

from memory import Array, InvalidArgumentError, PipelineError, TensorInfo
from memory.tensor_info import FREE
from pipeline.graph.program import Program
from pipeline.runtime.debugging import Callback, Tap
from pipeline.runtime.explanation import explain
from pipeline.runtime.signature import AliasedOutputs, Inputs, Signature
from pipeline.runtime.stages import Entry, Settings, Stage, Stages
from pipeline.runtime.state import State

Priority: TypeAlias = Literal["high", "normal", "low"]

# How many runs that are submitted later may still go first.
_PATIENCE = {"high": 0, "normal": 64, "low": 256}


class Model:
    """Made by `pipeline.load`. Any number of threads and tasks may run it at once."""

    def __init__(
        self, program: Program, settings: Settings, shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self._program, self._settings = program, settings
        self._signature = Signature(program.inputs, program.input_aliases)
        self._untapped: Stages | None = Stages(program, settings)
        self._stages: Stages | None = self._untapped
        self._taps_lock = threading.Lock()
        self._shapes = shapes
        self._is_plain = not program.variables and not program.output_aliases
        self.inputs: Mapping[str, TensorInfo] = self._signature.inputs
        """In the file's order and layout. A free dimension is -1."""
        self.outputs: Mapping[str, TensorInfo] = dict(program.outputs)
        self.metadata = program.metadata
        stage = self._first_stage(shapes)
        if stage and all(info.is_static for info in self.inputs.values()):
            self.outputs = {n: _inferred(stage, n, info) for n, info in program.outputs.items()}

    def run_sync(
        self, inputs: Inputs, *, state: State | None = None, priority: Priority = "normal"
    ) -> dict[str, Array]:
        """Runs on this thread, helped by the pool. `inputs` is one array, or arrays by name."""
        stages, patience = self._stages or _closed(), _PATIENCE.get(priority)
        if patience is None:
            _bad_priority(priority)
        values = self._signature.accept(inputs)
        if state:
            state.claim(self)
        try:
            if not self._is_plain:
                values |= self._variables(state, values)
            entry: Entry | None = stages.first
            while entry:
                stage = stages.find(entry, values) or stages.prepare(entry, values)
                job = stage.sync_jobs.acquire()
                try:
                    job.bind(values, patience)
                    job.run_here()
                    results = job.results()
                finally:
                    stage.sync_jobs.release(job)
                values, entry = stage.hand_on(values, results), stage.following
            return values if self._is_plain else self._outputs(values, state)
        finally:
            if state:
                state.release()

    async def run(
        self, inputs: Inputs, *, state: State | None = None, priority: Priority = "normal"
    ) -> dict[str, Array]:
        """Runs on the pool, from asyncio or trio. Inputs must not change until it returns."""
        from pipeline.runtime import awaiting

        stages, patience = self._stages or _closed(), _PATIENCE.get(priority)
        if patience is None:
            _bad_priority(priority)
        values = self._signature.accept(inputs)
        if state:
            state.claim(self)
        try:
            values |= self._variables(state, values)
            entry: Entry | None = stages.first
            while entry:
                stage = stages.find(entry, values) or await awaiting.off_loop(
                    stages.prepare, entry, values
                )
                results = await awaiting.run_on_workers(
                    stage.async_jobs, values, patience, has_async_nodes=stage.has_async_nodes
                )
                values, entry = stage.hand_on(values, results), stage.following
            return values if self._is_plain else self._outputs(values, state)
        finally:
            if state:
                state.release()

    def new_state(self) -> State:
        """Fresh state, to pass to each run of one sequence. Without it, every run starts fresh."""
        return State(self)

    def _variables(self, state: State | None, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        if state and state.tensors:
            return state.tensors
        return {name: each.fresh(inputs) for name, each in self._program.variables.items()}

    def _outputs(self, values: dict[str, Array], state: State | None) -> dict[str, Array]:
        program = self._program
        if state:
            # An update that is an output too is the caller's to change.
            state.tensors = {
                name: values[update].copy() if update in program.outputs else values[update]
                for name, (update, *_) in program.variables.items()
            }
        outputs = AliasedOutputs({name: values[name] for name in program.outputs})
        outputs.aliases = program.output_aliases
        return outputs

    def explain(self, shapes: Mapping[str, Sequence[int]] | None = None) -> str:
        """Each node's back end and kernel, and the memory plan.

        For a model whose plan depends on its inputs, that is the plan for `shapes`, or else every
        plan prepared so far.
        """
        first = self._first_stage(shapes or self._shapes)
        prepared = (self._stages or _closed()).prepared()
        stages = [first] if first and (shapes or not first.following) else prepared
        if not stages:
            return (
                "No plan yet: it depends on the inputs. Give shapes= or constants=, or run first."
            )
        return "\n\n".join(explain(stage.plan) for stage in stages)

    def _first_stage(self, shapes: Mapping[str, Sequence[int]]) -> Stage | None:
        infos = self._signature.with_shapes(shapes)
        if not all(info.is_static for info in infos.values()):
            return None
        blanks = {
            name: np.broadcast_to(np.zeros((), i.dtype), i.shape) for name, i in infos.items()
        }
        return (self._stages or _closed()).prepare_shapes(
            {**blanks, **self._variables(None, blanks)}
        )

    @contextlib.contextmanager
    def debug(self, callback: Callback, tensors: str | Sequence[str] = "*") -> Iterator[None]:
        """While inside, each run calls `callback(event)` for the tensors whose names match.

        `tensors` holds names or glob patterns. Calls come in the model's order: on another thread,
        or for an `async def` on the caller's loop. Outputs are the same, bit for bit.
        """
        tap = Tap(callback, (tensors,) if isinstance(tensors, str) else tuple(tensors))
        tap.require_a_match(self._program.tensor_names())
        self._retap(add=tap)
        try:
            yield
        finally:
            self._retap(remove=tap)

    def _retap(self, *, add: Tap | None = None, remove: Tap | None = None) -> None:
        with self._taps_lock:
            if self._stages:
                taps = [tap for tap in (*self._stages.taps, add) if tap and tap is not remove]
                self._stages = (
                    Stages(self._program, self._settings, taps) if taps else self._untapped
                )

    def close(self) -> None:
        """Lets go of the plans and their memory. Runs in flight finish."""
        with self._taps_lock:
            self._stages = self._untapped = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _inferred(stage: Stage, name: str, declared: TensorInfo) -> TensorInfo:
    if not (found := stage.plan.outputs.get(name)):
        return declared
    shape = (FREE if axis == stage.bounded.get(name) else n for axis, n in enumerate(found.shape))
    return TensorInfo(shape, found.dtype, declared.quantization)


def _closed() -> NoReturn:
    raise PipelineError("the model is closed")


def _bad_priority(priority: str) -> NoReturn:
    raise InvalidArgumentError(f"priority: expected one of {list(_PATIENCE)}, got {priority!r}")
