"""From JSON, JSON lines or Parquet to a DataFrame, with every name as it was written."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from ntn_core.kgc.reading import text
from ntn_core.kgc.reading.errors import UNUSABLE, Lines, TripleFileError
from ntn_core.kgc.reading.layout import is_header

MAX_JSON = 256 * 2**20  # Characters. JSON is parsed whole, and is often a single line.

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # pandas would round or refuse.
_CONTENT = re.compile(r"\S")
_NESTED = UNUSABLE + "a list or an object, not a name"


def from_json(lines: Lines, skipped: int) -> pd.DataFrame:
    parts, size = ["\n" * skipped], 0
    for _, line in lines:
        parts.append(line + "\n")
        if (size := size + len(line) + 1) > MAX_JSON:
            raise TripleFileError(f"it is longer than the limit for JSON, {MAX_JSON:,} characters")
    document, values, end = "".join(parts), [], 0
    try:
        while start := _CONTENT.search(document, end):
            value, end = _DECODER.raw_decode(document, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise TripleFileError(f"this is not valid JSON: {error.msg}", error.lineno) from None
    except RecursionError:
        raise TripleFileError("the JSON is nested too deeply") from None
    table = _table(values[0] if len(values) == 1 else values)
    return table.map(_name).set_axis(range(1, len(table) + 1))


def _name(cell: Any) -> Any:
    if isinstance(cell, bool):
        return json.dumps(cell)
    return _NESTED if isinstance(cell, list | dict) else cell


def _table(value: Any) -> pd.DataFrame:
    """Rows, bare or under one key, and the layouts of `DataFrame.to_json`."""
    inner = list(value.values()) if isinstance(value, dict) else value
    kinds = {type(x) for x in inner}
    if not kinds & {list, dict} or (isinstance(value, dict) and str in kinds and is_header(value)):
        return pd.DataFrame([value] if value else [], dtype=object)
    if isinstance(value, list) and kinds == {list} and is_header([str(x) for x in value[0]]):
        return pd.DataFrame(value[1:], dtype=object).rename(columns=dict(enumerate(value[0])))
    if isinstance(value, list) and len(kinds) == 1:
        return pd.DataFrame(value, dtype=object)
    if isinstance(value, dict):
        if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
            return _table(value["data"]).rename(columns=dict(enumerate(value["columns"])))
        if kinds == {dict} and all(key.isdecimal() for key in inner[0]):
            return pd.DataFrame(value, dtype=object)
        if kinds == {dict} and all(key.isdecimal() for key in value):
            return _table(inner)
        if kinds == {list} and is_header(value) and len(set(map(len, inner))) == 1:
            return pd.DataFrame(value, dtype=object)
        tables = [x for key, x in value.items() if isinstance(x, list) and key != "nodes"]
        if len(tables) == 1 and "@context" not in value:
            return _table(tables[0])
    raise TripleFileError(
        'this JSON is not one table. Save the facts as a list of {"head": ..., "relation": ..., '
        '"tail": ...}, or JSON-LD as Turtle'
    )


def from_parquet(path: Path) -> pd.DataFrame:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise TripleFileError("reading Parquet needs pyarrow: pip install pyarrow") from None
    try:
        facts = parquet.read_metadata(path)
        if facts.num_rows > text.MAX_LINES:
            raise TripleFileError(f"it has more than the limit of {text.MAX_LINES:,} rows")
        sizes = (facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
        if sum(sizes) > text.MAX_UNPACKED:
            raise text.too_large()
        table = pd.read_parquet(path, dtype_backend="pyarrow")  # Or a null makes 7 into 7.0.
    except (pyarrow.ArrowException, OSError) as error:
        raise TripleFileError(f"the Parquet file is cut short or damaged ({error})") from None
    table = table.reset_index(drop=not any(table.index.names))
    for column, kind in table.dtypes.items():
        if isinstance(kind, pd.ArrowDtype) and pyarrow.types.is_nested(kind.pyarrow_dtype):
            table[column] = _NESTED
    return table.set_axis(range(1, len(table) + 1))
