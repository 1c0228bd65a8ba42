"""JSON Lines. One pass over the file finds every key, however late it first appears."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.io.frames import SharedSchema, beyond_floats
from hedgerank.io.lines import LineBlock, line_blocks
from hedgerank.io.readers import EmptyFileError, Part, Reader

# Python writes NaN and Infinity, which JSON lacks. Strings are matched only to pass over them.
_NOT_FINITE = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?|NaN|-?Infinity')
_AS_JSON = {b"NaN": b"null", b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}


class JsonLinesReader(Reader):
    """A file with one object on each line."""

    unit = "line"

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._encoding = path, encoding
        shared = SharedSchema()
        for frame, _, _ in self._parts(None):
            shared.add(frame)
        self.schema: Mapping[str, pl.DataType] = shared.types
        if not self.schema:
            raise EmptyFileError(f"{path} is empty. It needs one JSON object on each line.")

    def read(self, names: list[str], rows: int) -> Iterator[Part]:
        return self._parts({name: self.schema[name] for name in names})

    def _parts(self, schema: Mapping[str, pl.DataType] | None) -> Iterator[Part]:
        for block in line_blocks(self._path, self._encoding):
            data = block.data
            if data.isspace():
                continue
            if b"NaN" in data or b"Infinity" in data:
                data = _NOT_FINITE.sub(lambda found: _AS_JSON.get(found[0], found[0]), data)
            try:
                frame = pl.read_ndjson(data, schema=schema) if schema else _inferred(data)
            except pl.exceptions.PolarsError as error:
                raise self._fault(block._replace(data=data), error) from None
            places = block.first_line + np.arange(block.lines)
            if frame.height != block.lines:
                places = places[[bool(line.strip()) for line in data.split(b"\n")[:-1]]]
            if frame.height != len(places):
                raise self._fault(block._replace(data=data), "a line holds no object")
            yield Part(frame, places, block.progress)

    def _fault(self, block: LineBlock, cause: object) -> DataError:
        """The error for a block that Polars refuses, with the line, which Polars does not give."""
        for line, text in enumerate(block.data.split(b"\n"), block.first_line):
            try:
                msgspec.json.decode(text.strip() or b"{}", type=dict)
            except msgspec.DecodeError, RecursionError:
                return DataError(
                    f"{self._path}, line {line}: expected one whole JSON object, but found "
                    f"{text.decode().strip()[:40]!r}. JSON Lines has one {{…}} on each line."
                )
        cause = str(cause).partition("\n")[0][:200]
        return DataError(
            f"{self._path}, from line {block.first_line}: these objects do not make a table "
            f"({cause}). Give each key the same kind of value on every line."
        )


def frame_of_records(records: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """Dicts as the table that a file with one of them on each line would give."""
    try:
        return _inferred(_RECORDS.encode_lines(records))
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise DataError(f"These dicts do not make a table ({cause}).") from None


def _plain(value: Any) -> Any:
    """NumPy's and pandas' values as Python's."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{value!r:.40} is no number, text, time or list")


_RECORDS = msgspec.json.Encoder(enc_hook=_plain)


def _inferred(data: bytes) -> pl.DataFrame:
    """A block with the types that keep its values exact: text, where nothing else does."""
    try:
        frame = pl.read_ndjson(data, infer_schema_length=None)
    except pl.exceptions.ComputeError:  # Polars takes a mix of true and 1 for numbers, then fails
        types = pl.scan_ndjson(data, infer_schema_length=None).collect_schema()
        return pl.read_ndjson(data, schema={key: _as_text(t) for key, t in types.items()})
    rounded = (c.cast(pl.String) for c in frame if c.dtype.is_float() and beyond_floats(c))
    return frame.with_columns(rounded)


def _as_text(dtype: Any) -> pl.DataType:
    """Text in place of the type, or of each of a struct's fields."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _as_text(field.dtype) for field in dtype.fields})
    return pl.String()
