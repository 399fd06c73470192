"""Finding the first layer at which two runs part."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from memory import Array, InvalidArgumentError, TensorInfo, is_float
from pipeline import Inputs, Model
from pipeline.trace.isolation import Replay, converted
from pipeline.trace.measures import Difference
from pipeline.trace.pairing import Pair, pair_tensors
from pipeline.trace.peers import Peer
from pipeline.trace.recording import INPUT, Recorder, Trace

Side: TypeAlias = Model | Trace | Peer
Verdict: TypeAlias = Literal["exact", "rounding", "noise", "fault"]

TOLERANCE = 1e-4
QUANTIZED_MIN_SQNR = 12.0
_ONE_STEP = 1.01
"""With room for the rounding of dequantised values."""


@dataclass(frozen=True)
class LayerComparison:
    tensor: str
    """Its name in the baseline."""
    counterpart: str
    """The candidate's tensor that it was compared with."""
    node: str
    kind: str
    """This and `node` are the candidate's."""
    verdict: Verdict
    own: Difference | None
    """When both sides' layers are given the same inputs. None if neither side can be rerun so."""
    steps: float | None
    """The largest error that was judged, in quantisation steps."""
    accumulated: Difference
    """When each side runs by itself."""
    effect: Difference | None
    """What its own error alone does to the model's worst-hit output."""


@dataclass(frozen=True)
class Comparison:
    layers: list[LayerComparison]
    """In the baseline's order."""
    outputs: Mapping[str, Difference]
    unpaired: tuple[str, ...]
    """The baseline's tensors that have no counterpart."""
    runs: int
    trace: Trace = field(repr=False)
    """The candidate's first run."""

    @property
    def first_fault(self) -> LayerComparison | None:
        return next((layer for layer in self.layers if layer.verdict == "fault"), None)

    def by_effect(self) -> list[LayerComparison]:
        """The layers that harm the output most come first."""
        return sorted(
            self.layers, key=lambda layer: layer.effect.sqnr if layer.effect else math.inf
        )


@dataclass
class _Totals:
    infos: tuple[TensorInfo, ...]
    accumulated: Difference = field(default_factory=Difference)
    own: Difference | None = None
    effects: dict[str, Difference] = field(default_factory=lambda: defaultdict(Difference))


def compare(
    baseline: Side,
    candidate: Side,
    *inputs: Inputs,
    tolerance: float = TOLERANCE,
    min_sqnr: float | None = None,
    effects: bool = True,
) -> Comparison:
    """Compares two models, a model and a trace or peer, or two traces, layer by layer.

    inputs: those of one run each, for the first side that is a model. A trace brings its own.
    tolerance: the error of a float layer that is only rounding, relative to its largest value.
    min_sqnr: past rounding, a layer is a fault only under this many decibels. By default that is
        12 between a float model and a quantised one, and otherwise all past rounding is a fault.
    effects: whether to find each layer's effect on the output, at a run for each layer and input.
    """
    return compare_runs(baseline, candidate, inputs, tolerance, min_sqnr, effects)


def compare_runs(
    baseline: Side,
    candidate: Side,
    inputs: Iterable[Inputs],
    tolerance: float,
    min_sqnr: float | None,
    effects: bool,
) -> Comparison:
    """`compare`, for inputs that are read as they are needed."""
    sides = baseline, candidate
    totals: dict[Pair, _Totals] = {}
    first, replay, count = None, None, 0
    for runs in _runs(sides, iter(inputs)):
        first, count, pairs = first or runs, count + 1, pair_tensors(*runs)
        for pair in pairs:
            held = list(zip(runs, pair.tensors, strict=True))
            total = totals.setdefault(pair, _Totals(tuple(r.tensors[n].info for r, n in held)))
            total.accumulated += Difference.between(*(run.real(name) for run, name in held))
        # A float model is the better yardstick, as it can take any values unrounded.
        models = [(runs[i].is_quantized, i, s) for i, s in enumerate(sides) if isinstance(s, Model)]
        if models:
            _, side, model = min(models)
            replay = _add_own_errors(totals, pairs, model, side, runs, replay, effects)
    if not first:
        raise InvalidArgumentError("expected the inputs of at least one run")
    if all(first[1].tensors[pair.tensors[1]].kind == INPUT for pair in totals):
        raise InvalidArgumentError(
            "the two sides have no tensor in common, by name or as an output"
        )
    if min_sqnr is None:
        min_sqnr = (
            math.inf if first[0].is_quantized == first[1].is_quantized else QUANTIZED_MIN_SQNR
        )
    layers = [_judged(pair, total, tolerance, min_sqnr) for pair, total in totals.items()]
    paired = {name: t.accumulated for p, t in totals.items() for name in (p.name, p.tensors[0])}
    for name, tensor in first[0].tensors.items():
        if tensor.kind == "DequantizeLinear" and tensor.inputs[0] in paired:
            paired.setdefault(name, paired[tensor.inputs[0]])
    outputs = {name: paired[name] for name in first[0].outputs if name in paired}
    return Comparison(
        layers, outputs, tuple(n for n in first[0] if n not in paired), count, first[1]
    )


def _add_own_errors(
    totals: Mapping[Pair, _Totals],
    pairs: list[Pair],
    model: Model,
    side: int,
    runs: tuple[Trace, Trace],
    replay: Replay | None,
    effects: bool,
) -> Replay:
    """Returns the replay, which serves the next run too if its shapes are the same."""
    own, other = runs[side], runs[1 - side]
    alike = {
        pair.tensors[side]: pair
        for pair in pairs
        if runs[0][pair.tensors[0]].shape == runs[1][pair.tensors[1]].shape
    }
    tensors = {name: own.tensors[name].info for name in alike}
    if not replay or replay.tensors != tensors:
        replay = Replay(model, tensors)
    partners = {name: pair.tensors[1 - side] for name, pair in alike.items()}
    for name, (error, outputs) in replay.errors(own, other, partners, effects=effects).items():
        total = totals[alike[name]]
        total.own = error + (total.own or Difference())
        for output, effect in outputs.items():
            total.effects[output] += effect
    return replay


def _judged(pair: Pair, total: _Totals, tolerance: float, min_sqnr: float) -> LayerComparison:
    is_misshapen = total.infos[0].shape != total.infos[1].shape
    error = total.own if total.own and not is_misshapen else total.accumulated
    scales = [max(info.quantization.scales) for info in total.infos if info.quantization]
    steps = error.max_error / min(scales) if scales and min(scales) > 0 else None
    has_floats = all(is_float(info.dtype) for info in total.infos)
    verdict: Verdict = "fault"
    if not error.max_error:
        verdict = "exact"
    elif has_floats and error.relative_error <= tolerance:
        verdict = "rounding"
    elif error.sqnr >= min_sqnr or (min_sqnr == math.inf and steps and steps <= _ONE_STEP):
        # A step that is far too coarse is a fault too, so a lossy layer has to clear `min_sqnr`.
        verdict = "rounding" if steps and steps <= _ONE_STEP else "noise"
    effect = min(total.effects.values(), key=lambda each: each.sqnr, default=None)
    return LayerComparison(
        pair.name,
        pair.tensors[1],
        pair.node,
        pair.kind,
        verdict,
        total.own,
        steps,
        total.accumulated,
        effect,
    )


def _runs(sides: tuple[Side, Side], inputs: Iterator[Inputs]) -> Iterator[tuple[Trace, Trace]]:
    """Both sides' traces, for each input."""
    for side in sides:
        if not isinstance(side, Model | Trace | Peer):
            raise InvalidArgumentError(f"expected a Model, a Trace or a peer, got {side!r}")
        if isinstance(side, Model) and side.image:
            raise InvalidArgumentError(
                "expected models loaded without image=: make their input with pipeline.preprocess"
            )
    # The side that leads settles the inputs.
    order = sorted(
        (0, 1), key=lambda i: (not isinstance(sides[i], Trace), isinstance(sides[i], Peer))
    )
    leader, follower = (sides[index] for index in order)
    with ExitStack() as stack:
        recorders = {s: stack.enter_context(Recorder(s)) for s in sides if isinstance(s, Model)}
        if isinstance(leader, Peer):
            raise InvalidArgumentError("expected a model or a trace to compare a peer with")
        if isinstance(leader, Trace) and next(inputs, None) is not None:
            raise InvalidArgumentError("a trace brings its own inputs: give no others")
        for led in [leader] if isinstance(leader, Trace) else map(recorders[leader], inputs):
            if isinstance(follower, Model):
                followed = recorders[follower](_inputs_for(follower, led))
            else:
                followed = follower.trace(led) if isinstance(follower, Peer) else follower
            yield (followed, led) if order[0] else (led, followed)


def _inputs_for(model: Model, run: Trace) -> dict[str, Array]:
    """A run's inputs as another model takes them: by name, or else by position."""
    names = list(model.inputs if run.inputs.keys() == model.inputs.keys() else run.inputs)
    if len(names) != len(model.inputs):
        raise InvalidArgumentError(f"the sides' inputs differ: {names} and {list(model.inputs)}")
    return {
        wanted: converted(run[name], run.tensors[name].info, info)
        for name, (wanted, info) in zip(names, model.inputs.items(), strict=True)
    }
