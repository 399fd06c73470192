"""Files from Hugging Face."""

from pathlib import Path

from memory import PipelineError


def cached_hub_file(repository: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, file)
    return Path(found) if isinstance(found, str) else None


def hub_file(repository: str, file: str) -> Path:
    """Goes to the network only for a file that is not cached."""
    from huggingface_hub import hf_hub_download

    try:
        return cached_hub_file(repository, file) or Path(hf_hub_download(repository, file))
    except OSError as error:
        raise PipelineError(f"cannot download {file} of {repository}: {error}") from error
