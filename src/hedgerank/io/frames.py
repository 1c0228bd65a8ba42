"""Polars, pandas and Arrow frames in and out. pandas and pyarrow load only if they were given."""

import json
import sys
import uuid
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError

_RARE_TYPES = (  # of Arrow, by the start of their names
    *("decimal256", "month_day_nano", "run_end_encoded"),
    *("sparse_union", "dense_union", "list_view", "large_list_view"),
)


def is_frame(value: object) -> bool:
    """Whether this is a Polars, pandas or Arrow table."""
    return (
        isinstance(value, pl.DataFrame | pl.LazyFrame)
        or _is(value, "pandas", "DataFrame")
        or _is(value, "pyarrow", "Table")
        or _is(value, "pyarrow", "RecordBatch")
    )


def to_polars(frame: Any) -> pl.DataFrame:
    """The same columns and rows as a Polars frame. A pandas index is not a column."""
    if isinstance(frame, pl.DataFrame):
        return frame
    if isinstance(frame, pl.LazyFrame):
        return frame.collect()
    if not is_frame(frame):
        raise DataError(f"Expected a Polars, pandas or Arrow frame, not {type(frame).__name__}.")
    pandas = _is(frame, "pandas", "DataFrame")
    names = [str(name) for name in (frame.columns if pandas else frame.schema.names)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f'The data frame has two columns named "{twice}". Drop or rename one.')
    if pandas:
        return pl.DataFrame([_from_pandas(str(name), column) for name, column in frame.items()])
    return pl.DataFrame([_from_arrow(*each) for each in zip(names, frame.columns, strict=True)])


def like(result: pl.DataFrame, original: Any, *, keep_index: bool = True) -> Any:
    """`result` as a frame of the kind of `original`.

    Pass ``keep_index=False`` where the rows were reordered, so that a pandas index is not kept.
    """
    if isinstance(original, pl.LazyFrame):
        return result.lazy()
    if _is(original, "pandas", "DataFrame"):
        # As floats, which is what NumPy makes of integers with gaps, long ids would be rounded.
        gappy = [c.name for c in result if c.dtype.is_integer() and c.has_nulls()]
        frame = result.to_pandas()
        for name in gappy:
            frame[name] = result[name].to_pandas(use_pyarrow_extension_array=True)
        if keep_index and len(frame) == len(original):
            frame.index = original.index
            for name, column in original.items():  # a type that Polars lacks has become text
                if _became_text(column, result.get_column(str(name), default=None)):
                    frame[str(name)] = column.array
        return frame
    if _is(original, "pyarrow", "RecordBatch"):
        table = result.to_arrow()
        columns = [column.combine_chunks() for column in table.columns]
        return type(original).from_arrays(columns, schema=table.schema)
    return result.to_arrow() if _is(original, "pyarrow", "Table") else result


class SharedSchema:
    """Column types that hold the values of many frames without loss: text, if no other does."""

    def __init__(self) -> None:
        self.types: dict[str, pl.DataType] = {}
        self._long: set[str] = set()  # columns with integers that a float would round

    def add(self, frame: pl.DataFrame) -> None:
        """Widen the types to hold this frame too."""
        for column in frame:
            name, dtype = column.name, column.dtype
            if dtype.is_integer() and beyond_floats(column):
                self._long.add(name)
            self.types[name] = _common(self.types.get(name, dtype), dtype, name in self._long)


def beyond_floats(numbers: pl.Series) -> bool:
    """Whether any number is so large that a float cannot tell it from the next integer."""
    return any(abs(end or 0) >= 2**53 for end in (numbers.min(), numbers.max()))  # type: ignore[arg-type,operator]


def _common(first: Any, second: Any, long: bool) -> pl.DataType:
    if first == pl.Null or second == pl.Null or first == second:
        return second if first == pl.Null else first
    if isinstance(first, pl.List) and isinstance(second, pl.List):
        return pl.List(_common(first.inner, second.inner, long=True))
    if isinstance(first, pl.Struct) and isinstance(second, pl.Struct):
        fields = dict(first.to_schema())
        for name, dtype in second.to_schema().items():
            fields[name] = _common(fields.get(name, dtype), dtype, long)
        return pl.Struct(fields)
    if first.is_integer() and second.is_integer():
        return pl.String() if long and {first, second} & {pl.UInt64, pl.Int128} else pl.Int64()
    floats = first.is_float() and second.is_float()
    if floats or (first.is_numeric() and second.is_numeric() and not long):
        return pl.Float64()
    return pl.String()


def _is(value: object, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _from_pandas(name: str, column: Any) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8:
        values = column.to_numpy().astype(dtype.newbyteorder("="), copy=False)
        return pl.Series(name, values, nan_to_null=True)
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        if _polars_holds((array := pa.array(column, from_pandas=True)).type):
            return pl.Series(name, array)
    if dtype == "category":  # such as the intervals of `pandas.qcut`
        texts = pl.Series(name, [*map(_spell, dtype.categories), None], pl.String)
        return texts.gather(column.cat.codes.to_numpy(np.int64))
    values = zip(column.tolist(), column.isna().tolist(), strict=True)
    return pl.Series(name, [None if gap else _spell(v) for v, gap in values], pl.String)


def _became_text(column: Any, result: pl.Series | None) -> bool:
    """Whether `result` is a pandas column of another type, such as intervals, as text."""
    if result is None or result.dtype != pl.String or column.dtype in ("object", "str", "string"):
        return False
    return result.equals(_from_pandas("", column))


def _from_arrow(name: str, column: Any) -> pl.Series:
    if _polars_holds(column.type):
        return pl.Series(name, column)
    values = column.to_pylist()
    return pl.Series(
        name, [value if value is None else _spell(value) for value in values], pl.String
    )


def _polars_holds(dtype: Any) -> bool:
    """Whether Polars has a plain equivalent of an Arrow type. It crashes on some of the others."""
    import pyarrow as pa

    if pa.types.is_dictionary(dtype):
        return _polars_holds(dtype.value_type)
    if isinstance(dtype, pa.BaseExtensionType) or str(dtype).startswith(_RARE_TYPES):
        return False
    return all(_polars_holds(dtype.field(i).type) for i in range(dtype.num_fields))


def _spell(value: object) -> str:
    """One value of a column of mixed types, as text."""
    if isinstance(value, list | tuple | set | np.ndarray):
        return json.dumps([_spell(each) for each in value if each is not None])
    if isinstance(value, bool | np.bool_) or (
        isinstance(value, float | np.floating) and value.is_integer()
    ):
        return str(int(value))
    if isinstance(value, uuid.UUID):
        return value.hex  # as it comes from Parquet
    return str(value).encode(errors="replace").decode()
