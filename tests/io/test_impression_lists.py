"""A log with a row for each list of impressions reads as one with a row for each impression."""

import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import hedgerank
from hedgerank.config import Config
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.io.options import ListColumns, ReadOptions
from hedgerank.io.sources import open_sources

LISTS = ListColumns(
    shown="shown", chosen=["clicked"], aligned=["price"], item="item", position="place"
)
SPELLINGS = {
    "native": lambda values: values,
    "JSON": json.dumps,
    "Python": repr,
    "NumPy": lambda values: f"[{' '.join(map(repr, values))}]",
    "spaces": lambda values: " ".join(map(str, values)),
    "bars": lambda values: "|".join(map(str, values)),
}


@settings(max_examples=25)
@given(
    pages=st.lists(st.dictionaries(st.integers(1, 30), st.booleans(), max_size=5), min_size=1),
    spelling=st.sampled_from(list(SPELLINGS)),
    name=st.sampled_from([int, "N{}".format]),
    rows=st.integers(2, 9),
)
def test_every_spelling_gives_the_same_impressions_in_chunks_of_any_size(
    pages, spelling, name, rows
):
    spell = SPELLINGS[spelling]
    stored = {
        "user": range(len(pages)),
        "shown": [spell([name(item) for item in page]) for page in pages],
        "clicked": [spell([name(item) for item in page if page[item]]) for page in pages],
        "price": [spell([item / 2 for item in page]) for page in pages],
    }
    (source,) = open_sources(pl.DataFrame(stored), ReadOptions(lists=LISTS))
    found = [
        row
        for chunk in source.chunks(rows=rows)
        for row in zip(
            chunk.text("item"),
            *map(chunk.numbers, ("user", "place", "clicked", "price")),
            strict=True,
        )
    ]
    assert found == [
        (str(name(item)), user, place, clicked, item / 2)
        for user, page in enumerate(pages)
        for place, (item, clicked) in enumerate(page.items(), 1)
    ]


def test_an_item_may_end_in_its_label_and_a_filter_sees_each_impression(save, read):
    lists = ListColumns(shown="impressions", item="news", label="click", request="list")
    path = save("user\tnews\timpressions\nU1\tN9\tN1-1 N-2-0 N3-0\nU2\tN9\tN4 N1\n", "mind.tsv")
    frame = read(path, lists=lists, where="news <> 'N3'").frame
    assert frame.select("user", "input.news", "news", "click").rows() == [
        ("U1", "N9", "N1", 1),
        ("U1", "N9", "N-2", 0),
        ("U2", "N9", "N4", None),
        ("U2", "N9", "N1", None),
    ]
    assert frame["list"].rle_id().to_list() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 2 3,1,5 6", r"line 3: column \"price\" needs one value for each shown item"),
        ("1 2 3,a1 a2 a3,", "line 3.*items that its row showed"),
        ("[1 2 ... 8 9],,", "line 3.*middle was cut"),
        ("[[1 2] [3 4]],,", "line 3.*list of plain values"),
    ],
)
def test_lists_that_do_not_match_are_refused_with_their_line(save, read, row, message):
    with pytest.raises(DataError, match=message):
        read(save(f"shown,clicked,price\n7 8,7,\n{row}\n"), lists=LISTS)


def test_a_misspelt_column_of_lists_is_named(save, read):
    with pytest.raises(DataError, match=r'no column "shown".*Did you mean "shown_ids"'):
        read(save("shown_ids,clicked\n7 8,7\n"), lists=LISTS).keys("item")


def test_a_config_of_lists_needs_an_item_and_one_part_for_each_column():
    task = {"tasks": {"click": {"label": "b"}}}
    with pytest.raises(ConfigError, match="`lists` needs `item`"):
        Config.read({"log": {"lists": {"shown": "a"}}, **task})
    with pytest.raises(ConfigError, match='"a" is named twice'):
        Config.read({"log": {"item": "i", "lists": {"shown": "a", "chosen": "a"}}, **task})


def test_a_model_learns_scores_and_evaluates_lists_as_it_does_their_rows(impressions):
    flat = impressions(range(4), rows=200).select(
        "request_id", "user_id", "item_id", "clicked", "time"
    )
    flat = flat.with_columns(pl.first("time").over("request_id"))
    flat = flat.unique(["request_id", "item_id"], maintain_order=True)
    pages = flat.group_by("request_id", maintain_order=True).agg(
        pl.first("user_id", "time"),
        shown="item_id",
        clicked=pl.col("item_id").filter(pl.col("clicked") == 1),
    )
    log = {"time": "time", "user": "user_id", "item": "item_id", "request": "request_id"}
    lists, tasks = {"shown": "shown", "chosen": "clicked"}, {"click": {"label": "clicked"}}
    results = []
    for keys, rows in ((log, flat), (log | {"lists": lists}, pages)):
        days = rows.with_columns(day=pl.col("time") // 86_400).partition_by("day")
        model = hedgerank.fit({"log": keys, "tasks": tasks}, days[:2], threads=1)
        learned = model.update(days[:3], threads=1)
        metrics = model.evaluate(days[3], threads=1)["tasks"].tables["metrics"]
        ranked = model.rank(days[3].drop("clicked")).select("request_id", "item_id", "score")
        results.append((learned.skipped_rows, metrics, ranked))
    assert results[0][0] == results[1][0] > 0
    assert_frame_equal(results[0][1], results[1][1])
    assert_frame_equal(results[0][2], results[1][2])
    assert len(model.score(flat.head(3))) == 3  # rows that are no lists are read as they are
