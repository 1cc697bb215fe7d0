"""Where the project's own files are, and how any file is written."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the notebooks, claims and data/ inside the package; a checkout has them beside it.
ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
NOTEBOOKS, PUBLISHED, RUNS = ROOT / "notebooks", ROOT / "data/published", ROOT / "data/runs"
EXAMPLES, FIGURES = ROOT / "examples", ROOT / "figures"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds, and vanishes if not.

    An existing file keeps its permissions, and a symbolic link keeps pointing to it.
    """
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, f"cannot write {path}: it is not a regular file")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if replaces := target.exists():
            temporary.touch(0o600)  # The old file may be private.
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if replaces:
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 with LF line ends, atomically."""
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode("utf-8"))
