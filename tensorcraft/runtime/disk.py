"""Files that are never seen half written, and the user's cache of pickles."""

import pickle
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path


def write_whole(path: Path, content: bytes) -> None:
    """Only its owner can read the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)


def load_cached(name: str) -> Any:
    """None if there is nothing under that name."""
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        return pickle.loads((user_cache_path("tensorcraft") / name).read_bytes())


def store_cached(name: str, value: object) -> None:
    with suppress(OSError):  # a read-only home only costs time
        write_whole(user_cache_path("tensorcraft") / name, pickle.dumps(value))
