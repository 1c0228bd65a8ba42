"""JSON Lines. One pass over the file finds every key, however late it first appears."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.io.files import decode, line_blocks
from hedgerank.io.frames import SharedSchema, beyond_floats
from hedgerank.io.readers import Part


class JsonLinesReader:
    """A file with one object on each line, plain or gzipped."""

    unit = "line"

    def __init__(self, path: Path) -> None:
        self._path = path
        schema = SharedSchema()
        for part in self._parts(_infer):
            schema.add(part.frame)
        self._schema = schema.types
        self.columns = list(self._schema)
        if not self.columns:
            raise DataError(f"{path} is empty. It needs one JSON object on each line.")

    def read(self, names: list[str], rows: int) -> Iterator[Part]:
        schema = {name: self._schema[name] for name in names}
        return self._parts(lambda block: pl.read_ndjson(block, schema=schema))

    def _parts(self, parse: Callable[[bytes], pl.DataFrame]) -> Iterator[Part]:
        line = 1
        for block, progress in line_blocks(self._path):
            count = block.count(b"\n")
            places = np.arange(line, line + count)
            try:
                frame = parse(block) if block.startswith(b"{") else None
            except pl.exceptions.PolarsError:
                frame = None
            if frame is None or frame.height != count:
                objects = self._objects(block, line)
                places = np.array(list(objects), np.int64)
                frame = parse("\n".join(objects.values()).encode()) if objects else None
            if frame is not None:
                yield Part(frame, places, progress)
            line += count

    def _objects(self, block: bytes, first: int) -> dict[int, str]:
        """The objects of a block by line, as strict JSON: Python's NaN becomes null."""
        objects = {}
        for line, text in enumerate(decode(block, self._path, first).split("\n"), first):
            if not text.strip():
                continue
            try:
                value = json.loads(text, parse_constant=lambda c: None if c == "NaN" else c)
                objects[line] = json.dumps(value, allow_nan=False)
            except (ValueError, RecursionError):
                value = None
            if not isinstance(value, dict):
                raise DataError(
                    f"{self._path}, line {line}: expected one whole JSON object, but found "
                    f"{text.strip()[:40]!r}. JSON Lines has one {{…}} on each line."
                )
        return objects


def _infer(block: bytes) -> pl.DataFrame:
    """A block with the types that keep its values exact: text, where nothing else does."""
    try:
        frame = pl.read_ndjson(block, infer_schema_length=None)
    except pl.exceptions.PolarsError:
        try:
            objects = [json.loads(line) for line in block.splitlines() if line.strip()]
            keys = [key for each in objects for key in dict.keys(each)]
        except (ValueError, TypeError, RecursionError):
            raise pl.exceptions.ComputeError("not JSON objects") from None
        return pl.read_ndjson(block, schema=dict.fromkeys(keys, pl.String))
    rounded = (
        column.cast(pl.String)
        for column in frame
        if column.dtype.is_float() and beyond_floats(column)
    )
    return frame.with_columns(rounded)
