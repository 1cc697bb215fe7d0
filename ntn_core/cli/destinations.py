"""Where `ntn train` writes, so that no run destroys what another, or the user, has left."""

import glob
import tempfile
from pathlib import Path


def check_writable(path: Path, others: list[Path]) -> None:
    if any(path.resolve() == other.resolve() for other in others):
        raise ValueError(f"cannot write {path}: the command also uses it for something else")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    try:
        tempfile.NamedTemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}: {path.parent}") from None


def checkpoints(path: Path) -> list[Path]:
    """Those that killed runs left beside `path`, the newest last."""
    found = path.parent.glob(f"{glob.escape(path.name)}.checkpoint*")
    return sorted(found, key=lambda file: file.stat().st_mtime)
