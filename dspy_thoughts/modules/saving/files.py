"""Check output paths, and write files atomically."""

import os
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_json


def check_writable(path: Path | None, suffix: str | None = None, inputs: Iterable[str] = ()) -> None:
    """Raise ValueError if the path cannot be written, is one of the `inputs`, or is inside an input folder."""
    if path is None:
        return
    for name in inputs:
        with suppress(OSError):  # A missing file, or an input that is not a path, cannot be overwritten.
            if path.samefile(name) or Path(name).resolve() in path.resolve().parents:
                raise ValueError(f"Cannot write {path}: it is an input of this command. Choose another name.")
    if suffix and path.suffix != suffix:
        raise ValueError(f"{path} must end in {suffix}.")
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot write {path}: it is not a plain file.")
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as probe:
            probe.write(b"?")
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


def write_lines(path: Path, rows: Iterable[BaseModel]) -> None:
    write_whole(path, b"".join(to_json(row, fallback=str) + b"\n" for row in rows))


def write_whole(path: Path, content: bytes) -> None:
    """Replace the file atomically, so that a failure leaves the old one intact."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
