"""The cache for data sets, indexes and temporary databases, which is outside the checkout."""

import os
from pathlib import Path


def get_cache_directory(*parts: str) -> Path:
    """Creates and returns the directory `parts` in $BITSIEVE_CACHE (default ~/.cache/bitsieve)."""
    root = Path(os.environ.get("BITSIEVE_CACHE", Path.home() / ".cache" / "bitsieve"))
    directory = root.joinpath(*parts)
    directory.mkdir(parents=True, exist_ok=True)
    return directory
