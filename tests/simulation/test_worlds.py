"""What every world promises: seeded logs, files, copies and a day answered in pieces."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hedgerank.core.errors import ConfigError, DataError, RefusedError
from hedgerank.simulation import SearchPage, VideoPlatform

DAY = pl.col("time_ms") // 86_400_000


@pytest.fixture(params=[VideoPlatform, SearchPage])
def kind(request):
    return request.param


@pytest.fixture
def world(kind):
    return kind(users=300)


def test_the_seed_decides_the_log(kind):
    log = kind(users=200, seed=1).log(3)
    assert_frame_equal(log, kind(users=200, seed=1).log(3), check_exact=True)
    assert not log.equals(kind(users=200, seed=2).log(3))


def test_a_log_is_the_same_whole_or_day_by_day(world):
    twin, days = world.copy(), []
    for _ in range(3):
        days.append(twin.respond(twin.logging_policy()).sort("time_ms", maintain_order=True))
        twin.next_day()
    assert_frame_equal(world.log(3), pl.concat(days), check_exact=True)


@pytest.mark.parametrize("rows", [30, 30_000])
def test_traffic_can_be_fixed_and_stays_within_its_day(world, rows):
    log = world.log(3, rows_per_day=rows)
    assert log.group_by(DAY).len()["len"].to_list() == [rows] * 3
    assert log["time_ms"].is_sorted()


def test_users_are_skewed_and_new_ones_arrive(kind):
    world = kind(users=1_000)
    log = world.log(30).join(world.users(), on="user_id", how="left")
    users = log.group_by("user_id").agg(pl.len(), days=DAY.n_unique())
    assert 0.25 < (users["days"] < 7).mean() < 0.6
    assert users["len"].max() > 5 * users["len"].median()
    assert users["user_id"].max() >= 1_000
    assert (log["joined_ms"] <= log["time_ms"]).sum() == len(log)


def test_users_who_left_never_return(kind):
    world = kind(users=1_000)
    world.log(10)
    gone = world.state().filter("has_left")
    assert len(gone) > 0
    assert world.log(5).join(gone, on="user_id").is_empty()


@pytest.mark.parametrize(
    ("file_format", "read"), [("csv", pl.read_csv), ("parquet", pl.read_parquet)]
)
def test_files_hold_the_log_and_no_truth(world, tmp_path, file_format, read):
    expected = world.copy().log(2)
    files = world.write(tmp_path, 2, file_format=file_format)
    assert [file.stem for file in files] == ["2025-01-01", "2025-01-02"]
    assert_frame_equal(pl.concat(map(read, files)), expected)
    assert_frame_equal(read(tmp_path / f"users.{file_format}"), world.users())
    items = read(tmp_path / f"items.{file_format}")
    assert items.shape == world.items().shape
    assert not [name for name in expected.columns + items.columns if name.startswith("true_")]


def test_answers_in_pieces_and_in_any_order_give_the_same_outcomes(world):
    twin, answers = world.copy(), world.logging_policy()
    whole = world.respond(answers)
    pieces = answers.reverse().with_columns(part=pl.col("request_id") % 3).partition_by("part")
    assert_frame_equal(pl.concat(map(twin.respond, pieces)), whole, check_row_order=False)
    world.next_day()
    twin.next_day()
    assert_frame_equal(world.state(), twin.state())


def test_a_copy_leaves_the_original_alone(world):
    before = world.state(), world.requests()
    world.copy().log(2)
    assert_frame_equal(world.state(), before[0])
    assert_frame_equal(world.requests(), before[1])


def test_ids_may_come_as_text(world):
    answers = world.logging_policy()
    as_text = answers.with_columns(pl.col("^.*_id$").cast(pl.String))
    assert_frame_equal(world.copy().respond(as_text), world.respond(answers))


def test_days_with_no_visitor_or_no_answer_pass(kind):
    world = kind(users=1)
    assert 0 < world.log(60).select(DAY.n_unique()).item() < 60
    assert world.respond(world.logging_policy().clear()).is_empty()
    world.next_day()
    assert world.day == 61


def test_a_request_is_answered_once_and_on_its_day(world):
    answers = world.logging_policy()
    world.respond(answers)
    with pytest.raises(DataError, match="already answered"):
        world.respond(answers)
    with pytest.raises(RefusedError, match="next_day"):
        world.log(1)
    world.next_day()
    with pytest.raises(DataError, match="not today's"):
        world.respond(answers)


def test_a_refused_answer_changes_nothing(world):
    answers, twin = world.logging_policy(), world.copy()
    with pytest.raises(DataError, match="twice in its request"):
        world.respond(pl.concat([answers, answers.head(1)]))
    assert_frame_equal(world.log(2), twin.log(2))


@pytest.mark.parametrize("user", [-1, 10**6, 0.5, "u1", None])
def test_truth_refuses_an_unknown_user(world, user):
    with pytest.raises(DataError, match="row 0: user_id"):
        world.truth(world.requests().with_columns(user_id=pl.lit(user)))


def test_bad_options_and_missing_columns_are_named(kind, world, tmp_path):
    with pytest.raises(ConfigError, match="users must be"):
        kind(users=0)
    with pytest.raises(ConfigError, match="days must be"):
        world.log(0)
    with pytest.raises(ConfigError, match='Did you mean "parquet"'):
        world.write(tmp_path, 1, file_format="parqet")
    with pytest.raises(DataError, match='column "request_id"'):
        world.respond(world.logging_policy().drop("request_id"))
