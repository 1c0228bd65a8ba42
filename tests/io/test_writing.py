import csv

import polars as pl
import pytest

from hedgerank.core.errors import ConfigError
from hedgerank.io.writing import write_table

NAMES = ["out.csv", "out.tsv.gz", "out.parquet", "out.jsonl", "out.jsonl.gz"]


@pytest.mark.parametrize("name", NAMES)
def test_chunks_that_differ_lose_nothing(tmp_path, read, name):
    first = pl.DataFrame({"id": [2**53 + 1], "n": [1], "tags": [["a,b", 'c"']]})
    second = pl.DataFrame({"new": ["x\ny"], "n": [0.5], "id": ["007"]})
    write_table([first, second], tmp_path / name)
    chunk = read(tmp_path / name)
    assert chunk.text("id").to_list() == ["9007199254740993", "007"]
    assert chunk.numbers("n").tolist() == [1, 0.5]
    assert chunk.tags("tags").to_list() == [["a,b", 'c"'], []]
    assert chunk.text("new").to_list() == [None, "x\ny"]


@pytest.mark.parametrize("name", NAMES)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, name):
    def chunks():
        yield pl.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(chunks(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_unknown_suffix_is_refused_before_any_work(tmp_path):
    with pytest.raises(ConfigError, match="suffix"):
        write_table((1 / 0 for _ in "x"), tmp_path / "out.xlsx")


def test_formulas_stay_text_and_ids_come_back_unchanged(tmp_path, read):
    formulas = ["=1+1", " =A1", "+SUM(A1)", "-2+3", "@SUM(1)", "-cmd|'x'!A0", "'=1"]
    ids = ["-5", "+44123", "-aB3_x", "@handle", "-1e+5", "-1,5", "007", "'quoted", "'-5"]
    frame = pl.DataFrame({"=name": formulas + ids})
    path = tmp_path / "out.csv"
    write_table([frame], path)
    cells = [cell for (cell,) in csv.reader(path.read_text().splitlines())]
    assert cells == ["'" + text for text in ["=name", *formulas]] + ids
    assert read(path).frame.equals(frame)
