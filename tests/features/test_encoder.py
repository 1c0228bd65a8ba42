"""The encoder's point-in-time features, against a recomputation from the raw rows."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hedgerank
from hedgerank.config import Config
from hedgerank.features.learning import LearningEncoder
from hedgerank.io.sources import open_sources
from hedgerank.state import counters as history

DAY, START = 86_400, 19_723
CONFIG = {
    "log": {"time": "time", "user": "user", "item": "item", "weight": "w"},
    "features": {
        "categorical": "tab",
        "numeric": "x",
        "tags": "tags",
        "history": [["user", "tab"]],
    },
    "activity": {"days": 2, "window": 4},
    "tasks": {"click": {"label": "y"}},
}
SCHEMA = {"user": int, "item": int, "tab": int, "x": float, "tags": str, "y": int, "w": int}
rows = st.tuples(
    st.none() | st.integers(0, 3),
    st.none() | st.integers(0, 3),
    st.integers(0, 1),
    st.none() | st.floats(),
    st.sampled_from([None, "a", "a|b", "c|b|a"]),
    st.none() | st.integers(0, 1),
    st.integers(1, 3),
)
logs = st.dictionaries(
    st.integers(0, 8) | st.just(80), st.lists(rows, min_size=1, max_size=6), min_size=1, max_size=5
)


def parsed(encoder, frame):
    return encoder.parser.log(next(open_sources(frame)[0].chunks()))


def walk(log, encoder):
    """Each day's rows as dicts, with their batch, learned in two chunks, and all earlier rows."""
    earlier = []
    for number, day in enumerate(sorted(log), 1):
        frame = pl.DataFrame(log[day], schema=SCHEMA, orient="row")
        frame = frame.with_columns(time=(START + day) * DAY + 5, day=day)
        encoder.open(START + day, (START + day, START + day))
        for chunk in frame.iter_slices(3):
            batch, _ = encoder.learn(parsed(encoder, chunk), number)
            yield chunk.to_dicts(), batch, earlier
        encoder.close(START + day + 1)
        earlier = earlier + frame.to_dicts()


def sharing(row, key, earlier):
    if any(row[name] is None for name in key):
        return []
    return [other for other in earlier if all(other[name] == row[name] for name in key)]


def new_encoder():
    return LearningEncoder(Config.read(CONFIG), {"described": {}})


@given(logs)
def test_counts_activity_and_age_are_as_of_the_start_of_the_day(log):
    for chunk, batch, earlier in walk(log, new_encoder()):
        for row, facts in zip(chunk, batch.facts.tolist(), strict=True):
            today, own = row["day"], sharing(row, ["item"], earlier)
            days = {r["day"] for r in sharing(row, ["user"], earlier) if r["day"] >= today - 4}
            covered = min(4, max(1, today - min(log)))
            age = today - min((r["day"] for r in own), default=today)
            assert facts == [len(days), len(own), age, len(days) >= 2 * covered / 4]


@given(logs)
def test_rates_are_smoothed_weighted_means_of_earlier_labels(log):
    encoder = new_encoder()
    names = [number.name for number in encoder.layout.numbers]
    for chunk, batch, earlier in walk(log, encoder):
        labelled, unit = [r for r in earlier if r["y"] is not None], encoder.notes["mean_weight"]
        if not any(r["y"] for r in labelled):
            continue
        overall = np.average([r["y"] for r in labelled], weights=[r["w"] for r in labelled])
        for key in (["user"], ["item"], ["user", "tab"]):
            expected, prior = [], history._PRIOR_ROWS
            for row in chunk:
                own = [(r["w"] / unit, r["y"]) for r in sharing(row, key, labelled)]
                clicks = sum(w * y for w, y in own) + prior * overall
                expected.append(2 * np.log(clicks / (sum(w for w, _ in own) + prior) / overall))
            found = batch.numbers[:, names.index(f"{'×'.join(key)}.click_rate")]
            assert found == pytest.approx(expected, abs=1e-4)


@given(logs, st.lists(rows, min_size=1, max_size=5))
def test_an_encoding_is_finite_its_rows_own_and_survives_a_save(log, later):
    encoder = new_encoder()
    for _, batch, _ in walk(log, encoder):
        assert np.isfinite(batch.numbers).all()
    frame = pl.DataFrame(later, schema=SCHEMA, orient="row").with_columns(time=START * DAY)
    rows, state = parsed(encoder, frame), encoder.state().writable()
    whole, restored = encoder.encode(rows), LearningEncoder(encoder.config, encoder.notes, state)
    assert np.isfinite(whole.numbers).all()
    for index in range(len(later)):
        alone = restored.encode(rows.take(slice(index, index + 1)))
        for name in ("slots", "tags", "numbers", "facts"):
            np.testing.assert_array_equal(getattr(alone, name)[0], getattr(whole, name)[index])
    for name, array in encoder.state().items():
        np.testing.assert_array_equal(array, state[name])


def test_the_scored_history_columns_match_the_log(base_model, past, today):
    scored = base_model.score(today)
    days = past.group_by("user_id").agg((pl.col("time") // DAY).n_unique())
    active = scored["user_id"].replace_strict(dict(days.rows()), default=0)
    views = scored["item_id"].replace_strict(dict(past["item_id"].value_counts().rows()))
    assert scored["user.active_days"].to_list() == active.to_list()
    assert scored["item.views"].to_list() == views.to_list()
    assert (scored["activity"] == "high").to_list() == (active >= 7 * 6 / 30).to_list()
    assert set(scored["activity"]) == {"low", "high"}


def test_an_unknown_user_is_low_and_a_new_item_has_no_past(base_model):
    (entry,) = base_model.rank(["new"], user="stranger", context={"tab": 0}, explain=True)
    facts = [
        entry["signals"][n] for n in ("activity", "user.active_days", "item.views", "item.age")
    ]
    assert facts == ["low", 0, 0, 0]


def test_age_counts_from_the_creation_time_where_there_is_one(configure, past):
    born = pl.when(pl.col("item_id") != 2).then((START - pl.col("item_id")) * DAY)
    model = hedgerank.fit(configure(log={"item_created": "born"}), past.with_columns(born=born))
    scored = model.score(pl.DataFrame({"user_id": "u1", "item_id": [1, 30, 2], "tab": 0}))
    assert scored["item.age"].to_list() == [7, 36, 6]


def test_an_evicted_id_is_forgotten_and_its_slot_starts_clean(configure, impressions):
    log = impressions(range(4)).with_columns(
        item_id=pl.format("{}-{}", pl.col("time") // DAY - START, "item_id")
    )
    model = hedgerank.fit(configure(features={"max_ids": 90}, state={"posteriors": False}), log)
    ids = ["0-3", "never seen", "3-3"]
    scored = model.score(pl.DataFrame({"user_id": "u1", "item_id": ids, "tab": 0}))
    assert scored["item.views"].to_list() == [0, 0, len(log.filter(item_id="3-3"))]
    assert scored["item.age"].to_list() == [0, 0, 1]
    assert scored["click"][0] == scored["click"][1]


def test_a_near_unique_category_stays_capped_and_inspect_says_so(configure, impressions):
    config = configure(features={"categorical": ["tab", "author", "trace"], "max_ids": 200})
    log = impressions(range(8)).with_row_index("trace")
    short, long = (hedgerank.fit(config, log.head(rows)) for rows in (1000, 4000))
    sizes = [m.scorer.snapshot.arrays["encoder/vocabulary/keys"].size for m in (short, long)]
    assert sizes[1] <= sizes[0] + 20  # a few more users
    section = long.inspect()["features"]
    assert section.tables["features"].filter(feature="trace")["values"].item() == 200
    assert sum(finding.startswith("trace ") for finding in section.findings) == 2


def test_one_earlier_impression_of_an_item_is_a_clear_input(impressions):
    config = {"log": {"user": "user_id", "item": "item_id"}, "tasks": {"y": {"label": "clicked"}}}
    encoder = LearningEncoder(Config.read(config), {"described": {}})
    log = impressions([0], rows=50).with_columns(user_id=pl.int_range(50))
    rows = [log, log.with_columns(item_id=pl.col("item_id") + 1)]
    shown, others = (encoder.parser.log(next(open_sources(each)[0].chunks())) for each in rows)
    encoder.learn(shown, 1)
    assert encoder.encode(shown).numbers[:, encoder.layout.repeats].min() > 0.5
    assert not encoder.encode(others).numbers[:, encoder.layout.repeats].any()
