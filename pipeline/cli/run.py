"""`pipeline run`."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import typer

from memory import InvalidArgumentError
from pipeline.cli import options, results
from pipeline.cli.arrays import Step, is_array_file, read_arrays
from pipeline.cli.saving import Saver
from pipeline.cli.shapes import describe
from pipeline.cli.terminal import say
from pipeline.stream.labels import read_labels

Source = Annotated[
    str | None,
    typer.Argument(metavar="INPUT", help="A picture, video, camera device, .npy or .npz file."),
]
Labels = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Class names. By default, the model's own.")
]
Top = Annotated[int | None, typer.Option(min=1, help="Show this many classes (5).")]
Mean = Annotated[
    str | None,
    typer.Option(metavar="M[,M,M]", help="Subtract from pixels of 0 to 255; or 'imagenet'."),
]
Std = Annotated[
    str | None, typer.Option(metavar="S[,S,S]", help="Then divide by this; or 'imagenet'.")
]
Bgr = Annotated[bool, typer.Option("--bgr", help="The model takes blue first.")]
Layout = Annotated[
    str | None, typer.Option(metavar="AXES", help="nhwc, nchw, ..., where the shape leaves doubt.")
]
Fit = Annotated[
    Literal["stretch", "crop"], typer.Option(help="How a picture gets the model's proportions.")
]
Frames = Annotated[int | None, typer.Option(min=1, help="Stop a video after this many frames.")]
Save = Annotated[Path | None, typer.Option(metavar="FILE", help="Save outputs as .npy or .npz.")]


def run(
    model_file: options.ModelFile,
    source: Source = None,
    labels: Labels = None,
    top: Top = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    layout: Layout = None,
    fit: Fit = "stretch",
    shapes: options.Shapes = None,
    values: options.Inputs = None,
    frames: Frames = None,
    save: Save = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
    backends: options.Backends = None,
) -> None:
    """Run a model on a picture, a video or arrays."""
    label_lines = read_labels(labels) if labels else None
    pictures = source is not None and not is_array_file(source)
    if not pictures and (mean or std or bgr or layout or fit != "stretch"):
        raise InvalidArgumentError("--mean, --std, --bgr, --layout and --fit are for pictures only")
    if save and source and save.exists() and save.resolve() == Path(source).resolve():
        raise InvalidArgumentError(f"--save {save} would overwrite the input")

    with options.loaded(model_file, backends, threads=threads) as model:
        given, wanted = options.chosen_inputs(model.inputs, shapes, values)
        if source is None and wanted:
            raise InvalidArgumentError(f"expected an INPUT, or --input, for {describe(wanted)}")
        if source is not None and not wanted:
            raise InvalidArgumentError(f"the model has no input left for {source}")

        steps: Iterator[Step]
        if source is not None and pictures:
            # Arrays need neither Pillow nor PyAV.
            from pipeline.cli.pictures import PictureOptions

            choices = PictureOptions(mean, std, bgr, layout, fit)
            steps = choices.steps(source, wanted, model.metadata)
        else:
            steps = iter([(read_arrays(source, wanted) if source else {}, None)])
        lines = model.metadata.labels if label_lines is None else label_lines
        report = results.Reporter(model.outputs, lines, labels is not None, top, pictures)
        with closing(Saver(save)) as saver:
            for index, (feeds, timestamp) in enumerate(islice(steps, frames)):
                outputs = model.run_sync(given | feeds)
                saver.add(outputs, None if timestamp is None else index)
                _show(report(outputs), index, timestamp, as_json)


def _show(
    reports: Mapping[str, results.Report], index: int, timestamp: float | None, as_json: bool
) -> None:
    about = {} if timestamp is None else {"frame": index, "timestamp": timestamp}
    if as_json:
        say(results.as_json(reports, **about))
    elif about:
        say(f"{index:5}  {timestamp:8.3f} s  {results.as_one_line(reports)}")
    else:
        say(*results.as_lines(reports))
