"""Compression, encodings, folders as warehouses write them, nested columns and filters."""

import bz2
import io
import lzma
import zipfile
from datetime import timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hedgerank.config.sections import Log
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.io import lines
from hedgerank.io.options import ReadOptions
from hedgerank.io.sources import open_sources
from hedgerank.io.writing import write_table

TABLE = "town,n\nMalmö,1\nSète,2\n"
ROWS = [("Malmö", "1"), ("Sète", "2")]


def zipped(data, names=("log.csv", "__MACOSX/._log.csv")):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return buffer.getvalue()


COMPRESSIONS = {
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "Zstandard": lambda data: pa.compress(data, "zstd", asbytes=True),
    "LZ4": lambda data: pa.compress(data, "lz4", asbytes=True),
    "zip": zipped,
}


@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_a_compressed_file_is_read_whole_or_refused(save, read, kind):
    assert read(save(COMPRESSIONS[kind](TABLE.encode()))).frame.rows() == ROWS
    long = COMPRESSIONS[kind]("".join(f"{n},{n}\n" for n in range(5000)).encode())
    with pytest.raises(DataError, match=f"truncated or damaged {kind} file"):
        read(save(long[: len(long) // 2]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(b"a", ["a.csv", "b.csv"]), "zip archive of 2 files"),
        (zipped(b"a", ["xl/workbook.xml", "xl/styles.xml"]), "workbook"),
        (pl.DataFrame({"a": [1]}).write_ipc(None).getvalue(), "Arrow IPC"),
        (bytes(range(256)), "binary data"),
        (TABLE.encode("cp1252"), 'line 2: this is not UTF-8 text.*`encoding = "cp1252"`'),
    ],
    ids=["archive", "workbook", "arrow", "binary", "cp1252"],
)
def test_what_is_not_utf8_text_is_refused_with_its_true_cause(save, content, message):
    with pytest.raises(DataError, match=message):
        open_sources(save(content))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-be", "gb18030"])
def test_a_named_encoding_is_read_across_blocks(save, read, monkeypatch, encoding):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 5)
    data = TABLE.replace("\n", "\r\n").encode(encoding)
    assert read(save(data), encoding=encoding).frame.rows() == ROWS


def test_tables_take_the_log_s_encoding_but_not_its_filter():
    tables = {"users": "u.csv", "items": {"path": "i.csv", "encoding": "utf-8"}}
    given = {"user": "u", "item": "i", "encoding": "cp1252", "where": "a = 1", **tables}
    log = Log.parse(given, "config")
    assert log.read_options == ReadOptions(encoding="cp1252", where="a = 1")
    assert log.unfiltered_options == log.users.read_options == ReadOptions(encoding="cp1252")
    assert log.items.read_options == ReadOptions(encoding="utf-8")


@pytest.mark.parametrize(
    "option", [{"encoding": "zip"}, {"time_format": "YYMMDD"}, {"where": "a > AVG(a)"}]
)
def test_a_wrong_option_is_refused_with_the_config(option):
    with pytest.raises(ConfigError, match=r"encoding|time format|one row"):
        Log.parse(option, "config")


def test_empty_parts_are_skipped_unless_there_is_nothing_else(save, read, tmp_path):
    empty = [save("", f"out/part-{name}") for name in ("0.csv", "1.csv.gz", "2.parquet")]
    with pytest.raises(DataError, match="is empty"):
        open_sources(tmp_path / "out")
    full = save(TABLE, "out/part-3.csv")
    assert read(tmp_path / "out").frame.rows() == read([*empty, full]).frame.rows() == ROWS
    with pytest.raises(DataError, match=r"monday\.csv is empty"):
        open_sources([save("", "monday.csv"), full])


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_that_keeps_its_deleted_rows_is_refused(save, tmp_path, marker, name):
    save("{}", f"lake/events/{marker}")
    save(TABLE, "lake/events/day=1/part.csv")
    for path in ("lake", "lake/events", "lake/events/day=1", "lake/events/*/*.csv"):
        with pytest.raises(DataError, match=f"events is a table in the {name} format"):
            open_sources(tmp_path / path)


def test_a_struct_s_fields_are_named_with_dots(save, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 30)
    path = save('{"p":{"cost":2,"ok":true}}\n{"p":null}\n{"p":{"cost":2.5,"shop":{"id":7}}}\n')
    halves = [pl.DataFrame({"p": [{"cost": 2}, None]}), pl.read_ndjson(path).tail(1)]
    write_table(halves, tmp_path / "log.parquet")
    for (source,) in map(open_sources, (path, tmp_path / "log.parquet")):
        (chunk,) = source.chunks(["P.Cost", "p.shop.id"])
        assert source.columns == chunk.frame.columns == ["p"]
        np.testing.assert_equal(chunk.numbers("p.cost * 2"), [4, np.nan, 5])
        assert chunk.text("p.shop.id").to_list() == [None, None, "7"]


def test_where_keeps_the_rows_for_which_it_is_true_with_their_lines(save):
    path = save("land,vip,n\nDE,,1\nFR,0,oops\nFR,1,3\n,,4\nDE,0,5\n")
    (source,) = open_sources(path, ReadOptions(where="land = 'DE' OR vip"))
    chunks = list(source.chunks(["n"], rows=2))
    assert [chunk.numbers("n").tolist() for chunk in chunks] == [[1, 3], [5]]
    assert chunks[0].frame.columns == ["n"]
    assert chunks[0].where(1) == f"{path}, line 4"
    with pytest.raises(DataError, match=r'no column "lands" \(`where`\)'):
        next(open_sources(path, ReadOptions(where="lands = 'DE'"))[0].chunks())


def test_no_type_of_column_stops_a_frame_from_being_read(read):
    user = UUID("6ba7b810-9dad-11d1-80b4-00c04fd430c8")
    frame = pd.DataFrame(
        {
            "band": pd.cut([1, np.nan, 9], [0, 5, 10]),
            "user": [user] * 3,
            "interval": pd.interval_range(0, 3),
            "period": pd.period_range("2024-01", periods=3, freq="M"),
            "months": pd.Categorical(pd.period_range("2024-01", periods=3, freq="M")),
            "complex": [1j, 2, 3],
            "sparse": pd.arrays.SparseArray([0, 0, 1]),
            "half": np.ones(3, np.float16),
            "long": np.ones(3, np.longdouble),
            "swapped": np.arange(3, dtype=">i4"),
            "wide": [Decimal(10**50)] * 3,
            "offset": [pd.DateOffset(months=1)] * 3,
            "wait": [timedelta(seconds=1)] * 3,
            "objects": [object(), print, {1: 2}],
            "matrix": [np.eye(2)] * 3,
            "nothing": [{}] * 3,
            "surrogate": pd.Series(["\ud800"] * 3, dtype=object),
        }
    )
    chunk = read(frame)
    assert chunk.text("band").to_list() == ["(0, 5]", None, "(5, 10]"]
    assert chunk.text("user")[0] == user.hex
    assert chunk.text("months")[1] == chunk.text("period")[1] == "2024-02"
    assert chunk.numbers("swapped + half").tolist() == [1, 2, 3]
    assert all(len(chunk.keys(name)) == len(chunk.tags(name)) == 3 for name in frame)

    rare = {
        "user": pa.array([user.bytes], pa.uuid()),
        "runs": pa.RunEndEncodedArray.from_arrays([1], [7]),
        "span": pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
        "union": pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([7])]),
        "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
    }
    chunk = read(pa.table(rare))
    assert [chunk.text(name)[0] for name in ("user", "runs", "union")] == [user.hex, "7", "7"]
