"""Files of the named data sets: from NTN_DATA_DIR, else the cache, else a checksummed download."""

import gzip
import hashlib
import os
import zlib
from pathlib import Path

import pooch

from ntn_core.checks import one_of

_GRAPHS = "https://github.com/DeepGraphLearning/KnowledgeGraphEmbedding/raw/master/data"
_LOGIC = "https://raw.githubusercontent.com/tkhrshhr/rntn/9e8a5b4808dd773098d7114c61b8f2751b2f6269"
URLS = {
    "wn18": f"{_GRAPHS}/wn18",
    "fb15k": f"{_GRAPHS}/FB15k",
    "wn18rr": f"{_GRAPHS}/wn18rr",
    "fb15k-237": f"{_GRAPHS}/FB15k-237",
    "logic": f"{_LOGIC}/data/6_4",
}
CHECKSUMS = {
    line.split()[1]: line.split()[0]
    for line in Path(__file__).with_name("SHA256SUMS").read_text("utf-8").splitlines()
}


class DataError(ValueError):
    """A data set's file is missing or damaged."""


def cache_folder() -> Path:
    return Path(os.environ.get("NTN_CACHE_DIR") or pooch.os_cache("ntn-core")).expanduser()


def read(dataset: str, file: str) -> bytes:
    """The checked content of one file of a data set. A local copy may be gzipped."""
    name = f"{one_of('data set', dataset, URLS)}/{file}"
    checksum, url = CHECKSUMS[name], f"{URLS[dataset]}/{file}"
    mirror, cache = os.environ.get("NTN_DATA_DIR"), cache_folder()
    for folder in [Path(mirror).expanduser(), cache] if mirror else [cache]:
        for path in (folder / name, folder / f"{name}.gz"):
            if path.is_file():
                content = _unpack(path)
                if hashlib.sha256(content).hexdigest() == checksum:
                    return content
                if folder != cache:  # The cache is ours to repair; a mirror is not.
                    raise DataError(f"{path} fails its SHA-256 checksum. Replace it with {url}")
    try:
        path = Path(pooch.retrieve(url, checksum, file, cache / dataset, progressbar=True))
    except (OSError, ValueError) as error:
        where = Path(mirror, name) if mirror else f"$NTN_DATA_DIR/{name} (set NTN_DATA_DIR)"
        raise DataError(
            f"cannot get {name}. Download {url} and put it, plain or gzipped, at {where} "
            f"or at {cache / name}. The download failed with: {error}"
        ) from None
    return path.read_bytes()


def _unpack(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}. Replace or delete it") from None
