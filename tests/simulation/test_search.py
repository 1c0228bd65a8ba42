import polars as pl
import pytest

from hedgerank.core.errors import DataError
from hedgerank.simulation import SearchPage

KEYS = ["request_id", "slot", "widget"]


@pytest.fixture(scope="module")
def log():
    world = SearchPage()
    return world.truth(world.log(4, rows_per_day=150_000))


def z_score(error):
    return (error.sum() / (error**2).sum().sqrt()).alias("z")


@pytest.mark.parametrize(
    ("reward", "uplift"),
    [
        ("revenue", "true_uplift"),
        ("purchased", "true_uplift_purchased"),
        ("viewed", "true_uplift_viewed"),
    ],
)
def test_a_page_earns_its_base_plus_the_uplift_of_what_is_shown(log, reward, uplift):
    pages = log.group_by("request_id").agg(
        pl.first(reward, f"true_base_{reward}", "true_intent"),
        gain=(pl.col(uplift) * pl.col("is_shown")).sum(),
    )
    error = pl.col(reward) - pl.col(f"true_base_{reward}") - pl.col("gain")
    for group in "true_intent", pl.col("gain") > 0:
        assert pages.group_by(group).agg(z_score(error))["z"].abs().max() < 4


def test_clicks_follow_their_truth_and_need_a_shown_widget(log):
    error = pl.col("is_click") - pl.col("true_click") * pl.col("is_shown")
    assert log.group_by("widget", "slot").agg(z_score(error))["z"].abs().max() < 4
    assert log.filter(is_shown=0)["is_click"].sum() == 0


def test_withholding_is_random_at_the_logged_rate(log):
    error = pl.col("is_shown") - pl.col("propensity")
    assert log["propensity"].unique().to_list() == [0.95]
    assert log.group_by("widget", "true_intent").agg(z_score(error))["z"].abs().max() < 4


def test_the_most_clicked_widget_does_harm(log):
    widgets = log.group_by("widget").agg(pl.mean("is_click", "true_uplift")).sort("is_click")
    assert widgets["true_uplift"][-1] < 0 < widgets["true_uplift"].max()


def test_a_harmless_world_keeps_only_the_helpful_effects(log):
    harmless = SearchPage(harmful=False)
    rows = log.filter(pl.col("user_id") < 5_000)
    assert (harmless.truth(rows)["true_uplift"] == rows["true_uplift"].clip(lower_bound=0)).all()


def test_page_rewards_agree_with_each_other(log):
    clicked = pl.max("is_click").over("request_id")
    checks = log.select(
        same=pl.n_unique("revenue").over("request_id") == 1,
        viewed=pl.col("purchased") <= pl.col("viewed"),
        paid=(pl.col("revenue") > 0) == (pl.col("purchased") == 1),
        abandoned=pl.col("abandoned") == (1 - clicked) * (1 - pl.col("viewed")),
    )
    assert checks.to_numpy().all()
    assert log["revenue"].skew() > 5
    assert log["query"].n_unique() == 360


def test_withholding_harmful_widgets_earns_more_and_brings_users_back():
    careful = SearchPage()
    careless, revenue = careful.copy(), {}
    for world, threshold in (careful, 0), (careless, -float("inf")):
        revenue[world] = 0
        for _ in range(5):
            rows = world.truth(world.logging_policy().join(world.requests(), on=KEYS))
            log = world.respond(rows.with_columns(is_shown=pl.col("true_uplift") > threshold))
            revenue[world] += log.unique("request_id")["revenue"].sum()
            world.next_day()
    assert revenue[careful] > revenue[careless]
    assert careful.state()["visit_chance"].mean() > careless.state()["visit_chance"].mean()


def test_only_a_candidate_can_fill_a_slot():
    world = SearchPage(users=100)
    with pytest.raises(DataError, match="no candidate"):
        world.respond(world.logging_policy().with_columns(widget=pl.lit("deals")))
    with pytest.raises(DataError, match='Did you mean "deals"'):
        world.respond(world.logging_policy().with_columns(widget=pl.lit("deal")))
