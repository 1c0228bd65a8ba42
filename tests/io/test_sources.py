import gzip
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from hedgerank.core.errors import DataError
from hedgerank.io import lines
from hedgerank.io.sources import open_sources

SAVED_AS = {
    "clean": "user_id,price,is_click\n007,1.5,1\nb,,0\n",
    "no final newline": "user_id,price,is_click\n007,1.5,1\nb,,0",
    "BOM and CRLF": "\ufeffuser_id,price,is_click\r\n007,1.5,1\r\nb,,0\r\n",
    "carriage returns": "user_id,price,is_click\r007,1.5,1\rb,,0\r",
    "tabs": "user_id\tprice\tis_click\n007\t1.5\t1\nb\t\t0\n",
    "semicolons, decimal commas": "user_id;price;is_click\n007;1,5;1\nb;;0\n",
    "bars": "user_id|price|is_click\n007|1.5|1\nb||0\n",
    "blank rows": '\n,,\nuser_id,price,is_click\n\n007,1.5,1\n,,,,\n  \nb,,0\n"","",""\n\n',
    "title": "Export, 3 May\nuser_id,price,is_click\n007,1.5,1\nb,,0\n",
    "padded title": "Export,,\n,,\nuser_id,price,is_click\n007,1.5,1\nb,,0\n",
    "wide title": "Clicks, by user, in May\n\nuser_id,price,is_click\n007,1.5,1\nb,,0\n",
    "long title": "Export\nMay\nby\nuser\nuser_id,price,is_click\n007,1.5,1\nb,,0\n",
    "padded sheet": "Export,,,,,,\nuser_id,price,is_click,,,,\n007,1.5,1,,,,\nb,,0,,,,\n",
    "files joined": "user_id,price,is_click\n007,1.5,1\nuser_id,price,is_click\nb,,0\n",
    "separator hint": "sep=;\nuser_id;price;is_click\n007;1.5;1\nb;;0\n",
    "other names": " User ID ,PRICE,Is-Click\n007,1.5,TRUE\nb,NA,false\n",
    "index column": ",user_id,price,is_click\n0,007,1.5,1.0\n1,b,\\N,0.0\n",
    "reordered": "is_click,user_id,price\nyes,007,1.5\nno,b,NULL\n",
    "all quoted": '"user_id","price","is_click"\n"007","1,5","1"\n"b","","0"\n',
    "spaces": 'user_id, price, is_click\n 007 , "1.5", 1\nb, , 0\n',
    "trailing separators": "user_id,price,is_click,\n007,1.5,1,\nb,,0\n",
    "a column twice": "user_id,price,is_click,price\n007,1.5,1,1.5\nb,,0,\n",
    "backslashes": 'user_id,note,price,is_click\n007,"{\\"a\\":1,\\"b\\":2}",1.5,1\nb,"\\\\",,0\n',
    "a zero byte": "user_id,note,price,is_click\n007,a\0b,1.5,1\nb,,,0\n",
    "a quote left open": 'user_id,note,price,is_click\n007,"tall,1.5,1\nb,"short" one,,0\n',
    "JSON Lines": '{"user_id":"007","price":1.5,"is_click":true}\n\n'
    '{"is_click":0,"user_id":"b","price":NaN}\n',
}


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
@pytest.mark.parametrize("variant", SAVED_AS)
def test_files_as_people_save_them_give_the_clean_result(save, read, variant, name):
    chunk = read(save(SAVED_AS[variant], name))
    assert chunk.text("user_id").to_list() == ["007", "b"]
    np.testing.assert_equal(chunk.numbers("price"), [1.5, np.nan])
    assert chunk.numbers("is_click").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("a" * 200_000, "a field of over 128 KB"),
        ("a,b\n1,2\n\n3\n4,5,6\n", "line 4: found 1 field,"),
        ("a,b,c\n1,2,3\n4,5,6,7\n1,2,3\n", "line 3: found 4 fields"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: found 3 fields"),
        ('a,b\n1,2\n3,"never closed\n4,5\n', "line 3: a quote opens"),
        ("a,b,c\nx,2,3\nTotal,,3\n", "line 3: this is a row of totals"),
        ("a,b\n1,é\n".encode("latin-1"), "line 2: this is not UTF-8"),
        (b"a,b\n" + b"1,2\n" * 50_000 + b"\xe9,1\n", "line 50002: this is not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), 'is UTF-16 text.*`encoding = "utf-16"`'),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 100, mtime=0)[:-9], "truncated or damaged gzip"),
        (b"PAR1 and no more", "truncated or damaged Parquet"),
        ('{"a":1}\n{"a":\n', "line 2: expected one whole JSON object"),
        ('{"a":1}\n[1]\n', "line 2: expected one whole JSON object"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_broken_file_is_refused_with_its_place_and_cause(save, content, message):
    with pytest.raises(DataError, match=message):
        list(open_sources(save(content))[0].chunks(["a"]))


def test_nothing_to_read_is_an_error(tmp_path):
    for data, message in [
        (tmp_path, "no data files"),
        (tmp_path / "*.csv", "no file matches"),
        ("s3://bucket/log.csv", "only local files"),
        ([], "empty"),
        (7, "Expected a path"),
    ]:
        with pytest.raises(DataError, match=message):
            open_sources(data)


def test_a_header_alone_is_a_source_with_no_rows(save):
    (source,) = open_sources(save("a,b\n"))
    assert (source.columns, list(source.chunks())) == (["a", "b"], [])


def test_places_are_true_to_the_lines_of_the_file(save, read):
    path = save('Title\n\na,b\n1,"two\nlines"\n\n2,x\n')
    chunk = read(path)
    assert [chunk.where(0), chunk.where(1)] == [f"{path}, line 4", f"{path}, line 7"]
    assert chunk.frame["b"].to_list() == ["two\nlines", "x"]


def test_a_file_with_no_header_takes_names_and_a_long_separator(save, read):
    path = save('007::The 5" "Disk::a|b\n2::"Yes" Man, A::c\n3::"x::y"::d\n', "movies.dat")
    assert read(path, separator="::", columns=["id", "title", "genres"]).frame.rows() == [
        ("007", 'The 5" "Disk', "a|b"),
        ("2", '"Yes" Man, A', "c"),
        ("3", "x::y", "d"),
    ]


def test_columns_of_one_name_that_differ_are_refused_only_when_used(save, read):
    chunk = read(save("a,b,a\n1,2,1\n1,2,3\n"))
    assert chunk.numbers("b").tolist() == [2, 2]
    with pytest.raises(DataError, match='line 3: two columns are named "a"'):
        chunk.numbers("a")


def test_a_missing_or_ambiguous_column_is_named_with_its_purpose(save):
    (source,) = open_sources(save("is_click,Tab,TAB\n1,2,3\n"))
    assert source.has("Tab")
    assert not source.has("tab")
    with pytest.raises(DataError, match=r'no column "is_clik" \(label\). Did you mean "is_click"'):
        source.require("is_clik", "label")
    with pytest.raises(DataError, match='could be "Tab" or "TAB"'):
        source.require("tab", "feature")


def test_a_folder_gives_its_data_files_once_with_their_partitions(save, tmp_path):
    second = save("a\n2\n", "logs[1]/day=2/part.csv")
    save("a\n1\n", "logs[1]/day=1/part.csv.gz")
    for name in ["_SUCCESS", ".part.crc", "README.md", "_temporary/part.csv"]:
        save("junk", f"logs[1]/{name}")
    for data in ([tmp_path / "logs[1]", second], tmp_path / "logs[1]" / "*" / "part*"):
        rows = [chunk.frame.rows() for source in open_sources(data) for chunk in source.chunks()]
        assert rows == [[("1", "1")], [("2", "2")]]


def test_a_name_that_looks_like_a_glob_is_one_file(tmp_path, read):
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "x[0].parquet")
    pl.DataFrame({"a": [2]}).write_parquet(tmp_path / "x0.parquet")
    assert read(tmp_path / "x[0].parquet").frame.rows() == [(1,)]


def test_json_keys_and_types_that_appear_late_are_kept(save, read, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 200)
    late = '{"id":"x","n":0.5,"late":[1]}\n'
    chunk = read(save('{"id":9007199254740993,"n":1}\n' * 50 + late, "log.jsonl"))
    assert chunk.text("id")[[0, 50]].to_list() == ["9007199254740993", "x"]
    assert chunk.frame["n"][[0, 50]].to_list() == [1.0, 0.5]
    assert chunk.tags("late")[[0, 50]].to_list() == [[], ["1"]]


def test_json_keys_may_mix_lists_and_single_values(save, read):
    chunk = read(save('{"t":[1,2]}\n{"t":"a"}\n{"t":{"k":1},"id":1.5}\n{"id":9007199254740993}\n'))
    assert chunk.tags("t")[:2].to_list() == [["1", "2"], ["a"]]
    assert chunk.text("id")[3] == "9007199254740993"


@pytest.mark.parametrize("kind", ["csv", "ndjson", "parquet", "frame", "lazy"])
def test_chunks_have_the_asked_size_and_columns_in_every_format(tmp_path, kind):
    frame = pl.DataFrame({"a": range(25), "^b.*$": range(25), "c": "x"})
    data = {"frame": frame, "lazy": frame.lazy()}.get(kind, tmp_path / f"log.{kind}")
    if kind not in ("frame", "lazy"):
        getattr(frame, f"write_{kind}")(data)
    (source,) = open_sources(data)
    seen = [(chunk, source.progress) for chunk in source.chunks(["^b.*$", "A", "no"], rows=10)]
    assert [chunk.frame.shape for chunk, _ in seen] == [(10, 2), (10, 2), (5, 2)]
    assert seen[2][0].numbers("^b.*$").tolist() == [20, 21, 22, 23, 24]
    progress = [0, *(share for _, share in seen), source.progress]
    assert progress == sorted(progress)
    assert source.progress == 1


def test_reading_and_writing_files_does_not_load_pandas(save, tmp_path):
    script = (
        "import sys\n"
        "from hedgerank.io.sources import open_sources\n"
        "from hedgerank.io.writing import write_table\n"
        "write_table((c.frame for c in open_sources(sys.argv[1])[0].chunks()), sys.argv[2])\n"
        "print(next(open_sources(sys.argv[2])[0].chunks()).numbers('a / 2'))\n"
        "print({'pandas'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, save("a\n1\n"), tmp_path / "out.parquet"]
    assert subprocess.check_output(command, text=True).split() == ["[0.5]", "set()"]


def test_init_prints_a_name_that_the_terminal_cannot_show(save, tmp_path):
    path = save("user_id,größe,click\n1,a,0\n2,b,1\n")
    command = [sys.executable, "-m", "hedgerank", "init", path, "--out", tmp_path / "c.toml"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"gr\xf6\xdfe" in printed


@pytest.mark.parametrize(
    "text",
    [
        "7::Heat::Crime\n",
        "film_id::title::genres\n7::Heat::Crime\n",
        "film_id::genres::title\n7::Crime::Heat\n",
        "Genres,Film ID,title,year\nCrime,7,Heat,1995\n",
    ],
)
def test_a_file_that_has_a_header_is_read_by_it_and_not_by_columns(save, read, text):
    chunk = read(save(text), separator="::", columns=["film_id", "title", "genres"])
    values = [chunk.text(name).to_list() for name in ("film_id", "title", "genres")]
    assert values == [["7"], ["Heat"], ["Crime"]]


def test_too_few_names_in_columns_are_not_blamed_on_quotes(save, read):
    with pytest.raises(DataError, match=r"found 3 fields, but `columns` names 2\. Give `columns`"):
        read(save("1::2::3\n4::5::6\n"), columns=["user", "film"])
