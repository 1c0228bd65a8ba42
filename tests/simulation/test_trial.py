import polars as pl
import pytest

from hedgerank.core.errors import ConfigError
from hedgerank.simulation import trial

ERROR = (
    pl.col("reward") - pl.col("true_if_shown") + (1 - pl.col("is_shown")) * pl.col("true_uplift")
)


@pytest.mark.parametrize(
    ("shape", "users"),
    [("linear", None), ("linear", 20_000), ("non-linear", None), ("larger orders", None)],
)
@pytest.mark.parametrize("reward", ["binary", "revenue"])
def test_truth_is_the_mean_reward_in_each_arm(reward, shape, users):
    rows = trial(200_000, reward=reward, shape=shape, users=users)
    unit = "user_id" if users else pl.int_range(pl.len())
    sums = rows.group_by("is_shown", harmed=pl.col("true_uplift") < 0, unit=unit).agg(e=ERROR.sum())
    z = sums.group_by("is_shown", "harmed").agg(pl.sum("e") / (pl.col("e") ** 2).sum().sqrt())
    assert z["e"].abs().max() < 4


def test_showing_harms_28_percent_or_does_nothing():
    rows = trial(100_000, shown=0.95)
    assert (rows["true_uplift"] < 0).mean() == pytest.approx(0.28, abs=0.01)
    assert rows["is_shown"].mean() == pytest.approx(0.95, abs=0.005)
    assert (trial(1_000, effect=False)["true_uplift"] == 0).all()


def test_the_other_shapes_harm_about_as_many_rows_or_none():
    def harmed(shape, reward="revenue", seed=0):
        return (trial(5000, shape=shape, reward=reward, seed=seed)["true_uplift"] < 0).mean()

    assert 0.24 < sum(harmed("non-linear", seed=seed) for seed in range(20)) / 20 < 0.32
    assert harmed("helpful") == harmed("larger orders") == 0
    assert harmed("larger orders", "binary") == 1


def test_the_propensity_changes_nothing_but_the_arms():
    shown, withheld, mixed = (trial(2000, shown=e, shape="non-linear") for e in (1, 0, 0.5))
    expected = shown["reward"].zip_with(mixed["is_shown"] == 1, withheld["reward"])
    assert mixed["reward"].equals(expected)


def test_users_are_randomised_whole_and_their_rows_are_correlated():
    users = (
        trial(50_000, users=1_000)
        .group_by("user_id")
        .agg(arms=pl.n_unique("is_shown"), together=ERROR.sum() ** 2, apart=(ERROR**2).sum())
    )
    assert users["arms"].max() == 1
    assert users["together"].sum() > 3 * users["apart"].sum()


def test_the_seed_decides_the_trial():
    assert trial(100, seed=1).equals(trial(100, seed=1))
    assert not trial(100, seed=1).equals(trial(100, seed=2))


@pytest.mark.parametrize(
    "option", [{"shown": 1.5}, {"users": 0}, {"reward": "money"}, {"shape": "round"}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        trial(10, **option)
