"""One self-contained HTML page about a run. Names reach it only as JSON, and are shown as text."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template
from typing import Any

from pipeline import Profile
from pipeline.trace.comparison import Comparison
from pipeline.trace.exports import plain_comparison, plain_number, plain_profile
from pipeline.trace.pictures import feature_maps, has_channels_first, histogram
from pipeline.trace.recording import Trace

_SCRIPTS = ("common.js", "charts.js", "layers.js", "details.js", "page.js")


def html_report(
    subject: Trace | Comparison, profile: Profile | None = None, *, title: str = "Model"
) -> str:
    """The page for a trace, or for a comparison and its candidate's first run."""
    trace = subject.trace if isinstance(subject, Comparison) else subject
    channels_first = has_channels_first(trace)
    data = {
        "title": title,
        "tensors": [_tensor(trace, name, channels_first) for name in trace],
        "comparison": plain_comparison(subject) if isinstance(subject, Comparison) else None,
        "profile": profile and plain_profile(profile),
    }
    script = "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("report.html")).substitute(
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _tensor(trace: Trace, name: str, channels_first: bool) -> dict[str, Any]:
    tensor, statistics = trace.tensors[name], trace.statistics(name)
    return {
        "name": name,
        "node": tensor.node,
        "kind": tensor.kind,
        "inputs": tensor.inputs,
        "recomputed": tensor.recomputed,
        "shape": tensor.info.shape,
        "dtype": tensor.info.dtype.name,
        "quantization": tensor.info.quantization and str(tensor.info.quantization),
        **{key: plain_number(value) for key, value in statistics._asdict().items()},
        "histogram": histogram(trace[name]),
        "maps": feature_maps(trace[name], channels_first=channels_first),
    }


def _asset(name: str) -> str:
    return (files("pipeline.trace") / "page" / name).read_text("utf-8")
