import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from hedgerank.config.root import Config
from hedgerank.core.errors import DataError
from hedgerank.drafting.draft import draft_config

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real data sets are absent")


def draft(log, **options):
    """The draft as a dict, once the schema has accepted it."""
    values = tomllib.loads(draft_config(log, relative_to=options.pop("folder", DATA), **options))
    values["used"] = set(Config.read(values).features.names)
    return values


@pytest.fixture(scope="module")
def log():
    random, rows = np.random.default_rng(0), 3000
    video, click = random.integers(100, size=rows), random.random(rows) < 0.3
    return pl.DataFrame(
        {
            "user_id": random.integers(200, size=rows),
            "video_id": video,
            "time_ms": 1_650_000_000_000 + np.arange(rows) * 100_000,
            "request_id": np.arange(rows) // 10,
            "position": np.arange(rows) % 10,
            "duration_ms": 5000 + 731 * video,
            "is_click": click.astype(int),
            "is_like": (click & (random.random(rows) < 0.2)).astype(int),
            "play_time_ms": random.exponential(2000 + 20_000 * click).astype(int),
        }
    )


def test_a_feed_log_gets_its_roles_features_and_tasks(log, tmp_path):
    log.write_csv(tmp_path / "log.csv")
    config = draft(tmp_path / "log.csv", folder=tmp_path)
    assert config["log"] == {
        "path": "log.csv",
        "user": "user_id",
        "item": "video_id",
        "request": "request_id",
        "position": "position",
        "time": "time_ms",
        "timezone": "UTC",
    }
    assert config["used"] == set(config["features"]["of_item"]) == {"duration_ms"}
    assert config["tasks"] == {
        "click": {"label": "is_click"},
        "like": {"label": "is_like"},
        "play_time": {"label": "play_time_ms / 1000", "kind": "amount"},
    }


def test_columns_that_give_an_outcome_away_are_left_out_whatever_their_name(log):
    noise = pl.Series(np.random.default_rng(1).random(len(log)))
    click = pl.col("is_click")
    config = draft(
        log.with_columns(
            f1=click * (noise < 0.1),
            f2=pl.col("play_time_ms") * (1 + noise),
            f3=pl.when(click == 1).then(noise),
            f4=pl.when(click == 1).then(pl.lit("a")).otherwise(pl.lit("b")),
            f5=noise + 0.1 * click,
            f6=noise < 0.02,
        )
    )
    assert config["used"] == {"duration_ms", "f5", "f6"}


@pytest.mark.parametrize("joined", [False, True])
def test_attributes_computed_from_the_labels_are_left_out_whatever_their_name(joined):
    random, rows = np.random.default_rng(0), 6000
    quality, item = random.uniform(0.05, 0.6, 1000), random.integers(1000, size=rows)
    log = pl.DataFrame({"item_id": item, "click": (random.random(rows) < quality[item]) * 1})
    items = log.group_by("item_id").agg(f1=pl.col("click").mean(), f2=pl.col("click").sum() / 3)
    items = items.with_columns(f3=quality[items["item_id"]])  # as good as an honest column can be
    config = draft(log.join(items, "item_id")) if joined else draft(log, items=items)
    assert config["used"] == {"f3"}


def test_live_state_is_offered_only_where_the_log_has_times_of_day(log):
    text = draft_config(log, relative_to=Path())
    assert "live" not in tomllib.loads(text)
    uncommented = text.replace("# [live]\n# delay", "[live]\ndelay")
    assert tomllib.loads(uncommented)["live"] == {"delay": 60}
    days = log.with_columns(pl.from_epoch("time_ms", "ms").dt.date())
    assert "[live]" not in draft_config(days, relative_to=Path())


def test_hours_with_a_two_digit_year_are_drafted_with_their_format(log):
    hour = pl.from_epoch("time_ms", "ms").dt.to_string("%y%m%d%H").cast(pl.Int64)
    config = draft(log.with_columns(hour=hour).drop("time_ms"))
    assert (config["log"]["time"], config["log"]["time_format"]) == ("hour", "%y%m%d%H")


def test_an_encoding_is_used_for_every_file_and_written_down(log, save, tmp_path):
    items = pl.DataFrame({"video_id": range(100), "thème": ["é", "è"] * 50})
    paths = save(log.write_csv()), save(items.write_csv().encode("cp1252"), "items.csv")
    config = draft(paths[0], items=paths[1], encoding="cp1252", folder=tmp_path)
    assert config["log"]["encoding"] == "cp1252"
    assert "thème" in config["used"]


def test_the_fields_of_a_struct_are_drafted_by_their_dotted_names(log):
    nested = ["duration_ms", "is_click"]
    config = draft(log.with_columns(props=pl.struct(nested)).drop(nested))
    assert config["used"] == {"props.duration_ms"}
    assert {"label": "props.is_click"} in config["tasks"].values()


def test_odd_names_give_valid_toml_and_task_names(log):
    odd = 'say "hi"\\\n[x]'
    config = draft(log.rename({"duration_ms": odd, "is_click": "点击 click", "is_like": "Click"}))
    assert config["used"] == {odd}
    assert list(config["tasks"]) == ["click", "click_task", "play_time"]


def test_a_log_with_no_outcome_or_no_header_is_refused(save):
    with pytest.raises(DataError, match="could be a label"):
        draft(save("user,city\na,b\nc,d\n"))
    with pytest.raises(DataError, match="no header"):
        draft(save("1,2,1\n3,4,0\n"))


@needs_data
def test_kuairand_s_outcomes_stay_out_of_the_features():
    config = draft(
        DATA / "kuairand/log_0503_0505.csv.gz",
        items=DATA / "kuairand/video_features_basic_pure.csv.gz",
    )
    assert not [name for name in config["used"] if name.startswith("is_") or "time" in name]
    assert "long_view" not in config["used"]
    assert config["features"]["history"] == [["author_id"], ["user_id", "tab"]]
    assert config["features"]["tags"] == ["tag"]


@needs_data
def test_the_other_real_data_sets_get_their_tasks():
    hillstrom = draft(DATA / "hillstrom/hillstrom.csv.gz")
    assert list(hillstrom["tasks"]) == ["visit", "conversion", "spend"]
    bandit = draft(DATA / "open_bandit/bts_men.csv.gz", items=DATA / "open_bandit/item_context.csv")
    assert list(bandit["tasks"]) == ["click"]
    assert not bandit["used"] & {"column_1", "propensity_score", "position"}
    films = draft(
        DATA / "movietweetings/ratings.dat",
        items=DATA / "movietweetings/movies.dat",
        separator="::",
        columns=["user_id", "movie_id", "rating", "timestamp"],
    )
    assert films["tasks"] == {"rating": {"label": "rating", "kind": "real"}}
    assert films["log"]["items"]["columns"][0] == "movie_id"
    assert films["used"] == set(films["features"]["tags"]) == {"item_column_3"}


def test_a_log_with_no_outcome_is_one_of_events_and_a_session_can_be_its_user(log):
    events = log.select(
        "time_ms", "duration_ms", "position", SessionId="user_id", brand_id="video_id"
    )
    config = draft(events.with_columns(clicked=1, device=pl.int_range(pl.len()) % 3))
    roles = [config["log"][key] for key in ("kind", "user", "item")]
    assert roles == ["events", "SessionId", "brand_id"]
    assert config["used"] == {"duration_ms"}
    assert not {"tasks", "policy", "live"} & set(config)
    with pytest.raises(DataError, match="could be a label"):
        draft(log.select("user_id", "video_id", clicked=0).head(1))


def test_each_type_of_event_gets_a_task_unless_it_shows_no_interest(log):
    types = ["view"] * 4 + ["impression"] * 3 + ["buyer's cart"] * 2 + ["remove_from_cart"]
    kinds = pl.col("position").replace_strict(range(10), types).alias("Event Type")
    config = draft(log.select("user_id", "video_id", kinds, revenue=pl.col("position") // 8 * 9.5))
    assert config["tasks"] == {
        "view": {"label": "\"Event Type\" = 'view'"},
        "buyer_s_cart": {"label": "\"Event Type\" = 'buyer''s cart'"},
    }
    assert config["log"]["where"] == "\"Event Type\" NOT IN ('impression', 'remove_from_cart')"
    numbered = draft(log.select("user_id", "video_id", type=pl.col("position") // 7))
    assert numbered["tasks"] == {"type_0": {"label": "type = 0"}, "type_1": {"label": "type = 1"}}


@pytest.mark.parametrize(
    ("columns", "lists", "label"),
    [
        (
            {
                "inview": pl.col("video_id"),
                "clicked": pl.col("video_id").filter(pl.col("is_click") == 1),
            },
            {"shown": "inview", "chosen": ["clicked"]},
            "clicked",
        ),
        (
            {"videos": pl.col("video_id"), "labels": pl.col("is_click")},
            {"shown": "videos", "aligned": ["labels"]},
            "labels",
        ),
        (
            {"impressions": pl.format("N{}-{}", "video_id", "is_click").str.join(" ")},
            {"shown": "impressions", "label": "click"},
            "click",
        ),
        ({"page": pl.struct("video_id", "is_click")}, {"shown": "page"}, "is_click"),
    ],
)
def test_impression_lists_are_recognised_in_each_spelling(log, columns, lists, label):
    pages = log.head(600).group_by("request_id", maintain_order=True)
    config = draft(pages.agg(pl.first("user_id", "play_time_ms"), **columns))
    assert config["log"]["lists"] == lists
    assert list(config["tasks"].values()) == [{"label": label}]
    assert not config["used"]


def test_a_headless_table_of_named_items_and_a_history_go_with_lists(save, tmp_path):
    history = [" ".join(f"N{(user + n) % 50}" for n in range(20)) for user in range(20)]
    rows = (f"U{n % 20}\t{history[n % 20]}\tN{n % 50}-1 N{n % 7}-0\n" for n in range(200))
    config = draft(
        save("".join(rows), "behaviors.tsv"),
        items=save("".join(f"N{n}\tc{n % 4}\n" for n in range(50)), "news.tsv"),
        columns=["user", "history", "impressions"],
        folder=tmp_path,
    )
    assert config["log"]["items"]["columns"] == ["item_id", "item_column_2"]
    assert config["features"]["tags"] == ["history"]


def test_lists_of_floats_are_vectors_and_other_lists_are_tags(log):
    video = pl.col("video_id")
    both = log.with_columns(
        embedding=pl.concat_list(video.sin(), video.cos()),
        as_text=pl.format("[{}, -0.5]", video.sin()),
        topics=pl.concat_list(video % 7, video % 3).cast(pl.List(pl.Float64)),
    )
    features = draft(both)["features"]
    assert (features["vectors"], features["tags"]) == (["embedding", "as_text"], ["topics"])
    assert "embedding" in features["of_item"]


def test_a_table_of_items_given_for_users_does_not_make_the_item_the_user(log, tmp_path):
    log.write_csv(tmp_path / "log.csv")
    log.select("video_id", "duration_ms").unique().write_csv(tmp_path / "videos.csv")
    with pytest.raises(DataError, match='no "user_id", and seems to describe items'):
        draft(tmp_path / "log.csv", users=tmp_path / "videos.csv", folder=tmp_path)
