"""What a format must offer to be read, and the two formats that carry their own types."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import DataError

_VECTOR_ROWS = 8192  # that are read at a time


class EmptyFileError(DataError):
    """A file holds nothing, not even a header."""


class Part(NamedTuple):
    """Some rows, the line or row number of each, and the share of the source read by then."""

    frame: pl.DataFrame
    places: NDArray[np.int64]
    progress: float


class Reader(Protocol):
    """One file or frame.

    Attributes:
        schema: The type of each column.
        unit: What its places count: lines or rows.
        separator: What stands between the fields, if it is a text table.
        repeated: For each column that repeats an earlier one's name, that name.
        shared: The columns that have one value for all the rows that come from one place.
    """

    schema: Mapping[str, pl.DataType]
    unit: str
    separator: str | None = None
    repeated: Mapping[str, str] = {}
    shared: Collection[str] = ()

    def read(self, names: list[str], rows: int) -> Iterator[Part]:
        """The named columns, in parts of any bounded size; `rows` is the size that is wanted."""


class FrameReader(Reader):
    """A Polars frame, eager or lazy."""

    unit = "row"

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._frame = frame
        self._height = frame.height if isinstance(frame, pl.DataFrame) else None
        self.schema: Mapping[str, pl.DataType] = frame.collect_schema()

    def read(self, names: list[str], rows: int) -> Iterator[Part]:
        done = 0
        for frame in self._batches(names, rows):
            places = np.arange(done + 1, done + frame.height + 1)
            done += frame.height
            yield Part(frame, places, done / self._height if self._height else 0.0)

    def _batches(self, names: list[str], rows: int) -> Iterator[pl.DataFrame]:
        frame = self._frame
        if isinstance(frame, pl.DataFrame):
            yield frame if names == frame.columns else pl.DataFrame([frame[name] for name in names])
            return
        if any(holds_lists_of_floats(self.schema[name]) for name in names):
            rows = min(rows, _VECTOR_ROWS)
        yield from frame.select(pl.selectors.by_name(names)).collect_batches(chunk_size=rows)


def holds_lists_of_floats(dtype: pl.DataType) -> bool:
    """Whether a column of this type is likely to hold vectors."""
    return isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_float()


class ParquetReader(FrameReader):
    """A Parquet file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            super().__init__(scan)
            self._height = scan.select(pl.len()).collect().item()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise self._damaged(error) from None

    def _batches(self, names: list[str], rows: int) -> Iterator[pl.DataFrame]:
        try:
            yield from super()._batches(names, rows)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: BaseException) -> DataError:
        cause = str(error).partition("\n")[0]
        return DataError(
            f"{self._path} is a truncated or damaged Parquet file ({cause}). Copy it again."
        )
