"""The published models and media that lie beside the repository, where they do."""

import os
from pathlib import Path

import pytest

CORPUS = Path(os.environ.get("PIPELINE_CORPUS", Path(__file__).parents[3] / "shared" / "corpus"))


def corpus_file(relative):
    """The path of a corpus file. Skips the calling test where it is absent."""
    path = CORPUS / relative
    if not path.exists():
        pytest.skip(f"the corpus has no {relative}")
    return path
