"""Files that are often mistaken for models."""

import re

_BY_START = {
    rb"\Z": "is empty: the download may have failed",
    rb"version https://git-lfs\.": "is a Git LFS pointer: fetch its contents with `git lfs pull`",
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml))": (
        "is an HTML or XML page: download the raw file, and not the page that shows it"
    ),
    rb"PK\x03\x04": "is a zip archive: unpack it, or export a PyTorch or Keras model to ONNX",
    rb"\x1f\x8b\x08": "is compressed with gzip: unpack it",
    rb"\x89HDF": "is in HDF5: convert a Keras model to TFLite or ONNX",
}


def what_instead(start: bytes) -> str | None:
    """The rest of a sentence about a file that starts like this, if it cannot be a model."""
    return next((text for pattern, text in _BY_START.items() if re.match(pattern, start)), None)
