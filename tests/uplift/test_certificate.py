import numpy as np
import polars as pl
import pytest

from hedgerank.core.errors import DataError
from hedgerank.signals.uplift import Evidence, assignment, certify, check_assignment
from hedgerank.signals.uplift.assignment import Assignment
from hedgerank.simulation.trial import trial


def certified(log, uplift, propensity=0.5, **options):
    arms = {"shown": log["is_shown"], "reward": log["reward"], "propensity": propensity}
    return certify(uplift, **arms, **options)


@pytest.fixture(scope="module")
def log():
    return trial(100_000, seed=1)


def test_real_harm_is_suppressed_and_its_gain_lies_in_the_interval(log):
    truth = log["true_uplift"].to_numpy()
    result = certified(log, truth)
    verdict, suppressed = result.verdicts[None], result.suppress(truth)
    gain = -truth[suppressed].sum() / len(log)
    assert gain > 0.8 * -np.minimum(truth, 0).mean()
    assert 0 < verdict.gain_low < gain < verdict.gain_high
    assert verdict.share == suppressed.mean()
    assert verdict.threshold <= 0
    assert verdict.reason is None


@pytest.mark.parametrize("users", [None, 400])
@pytest.mark.parametrize("shown", [0.5, 0.95, 0.05])
def test_with_nothing_harmful_it_acts_in_at_most_alpha_of_runs(shown, users):
    acted = 0
    for seed in range(150):
        log = trial(6000, shown=shown, reward="revenue", effect=False, users=users, seed=seed)
        units = log["user_id"] if users else None
        acted += certified(log, log["x2"], shown, units=units).verdicts[None].reason is None
    assert acted <= 0.05 * 150


def test_the_standard_error_is_the_larger_of_two_summed_within_units():
    rows, options = np.arange(3), {"propensity": 0.8, "expected": 0}
    common = Evidence.of([1, 1, 0], [1, 1, 0], **options)
    rare = Evidence.of([0, 0, 1], [1, 1, 0], **options, units=["a", "a", "b"])
    assert common.total(rows) == pytest.approx((2.5, np.sqrt(2 / 0.16)))
    assert rare.total(rows) == pytest.approx((-10, 10))


def test_many_rows_of_a_few_units_prove_nothing():
    units = np.arange(6000) % 6
    log = pl.DataFrame({"is_shown": units % 2, "reward": 2 - units % 2})
    assert certified(log, -np.ones(6000)).suppress([-1]).all()
    assert "3 withheld units" in certified(log, -np.ones(6000), units=units).verdicts[None].reason


def test_rows_that_were_not_randomised_are_counted_and_never_used(log):
    forced = log.head(5000).with_columns(is_shown=pl.lit(1, pl.Int64), reward=pl.col("reward") - 9)
    both, chance = pl.concat([log, forced]), np.repeat([0.5, 1], [len(log), 5000])
    alone = certified(log, log["true_uplift"]).table()
    mixed = certified(both, both["true_uplift"], chance).table()
    assert mixed["unused"].item() == 5000
    assert mixed.drop("unused").equals(alone.drop("unused"))


def test_groups_that_cannot_be_judged_make_no_claim_and_say_why(log):
    groups = np.full(len(log), "main", "U10")
    groups[:2000][log["is_shown"].to_numpy()[:2000] == 1] = "one arm"
    groups[2000:4000][log["reward"].to_numpy()[2000:4000] == 0] = "no reward"
    groups[4000:6000][log["true_uplift"].to_numpy()[4000:6000] > 0] = "helpful"
    groups[-6:] = "six"
    result = certified(log, log["true_uplift"], groups=groups)
    names = ["main", "one arm", "no reward", "helpful", "six", "unseen"]
    assert result.suppress([-1] * 6, groups=names).tolist() == [True] + [False] * 5
    assert "Every row was shown" in result.verdicts["one arm"].reason
    assert "has a reward" in result.verdicts["no reward"].reason
    assert "No row is estimated" in result.verdicts["helpful"].reason
    assert result.verdicts["six"].reason


def test_alpha_is_shared_over_groups(log):
    twice, groups = pl.concat([log, log]), np.repeat([0, 1], len(log))
    shared = certified(twice, twice["true_uplift"], groups=groups, expected=0.1)
    alone = certified(log, log["true_uplift"], alpha=0.025, expected=0.1)
    assert shared.verdicts[0] == shared.verdicts[1] == alone.verdicts[None]


def test_tied_estimates_stay_on_their_side_of_the_threshold_after_rounding(log):
    tied = np.where(log["true_uplift"].to_numpy() < 0, -0.3, -0.1)
    suppressed = certified(log, tied).suppress([-0.3001, -0.2999, -0.1001, -0.0999])
    assert suppressed.tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("shown", "propensity", "words"),
    [
        ([1, 0], 95, r"\[0, 1\]"),
        ([1, 0], [0.5, np.nan], "nan at index 1"),
        ([1, 2], 0.5, "0 or 1"),
        ([1, 1], 0.5, "Every randomised row was shown"),
        ([1, 0], 1, "1 of 2 rows .* shown = 0"),
        ([1, 0], [1, 0], "No row was randomised"),
        ([1, 0] * 500, 0.95, "50.0% of 1,000 rows were shown, but their propensity says 95.0%"),
        ([1, 0] * 500, [0.1, 0.9] * 500, "100.0% of 500 rows"),
    ],
)
def test_a_faulty_assignment_is_refused_with_the_cause(shown, propensity, words):
    with pytest.raises(DataError, match=words):
        check_assignment(shown, propensity)


def test_units_that_return_more_when_shown_raise_no_alarm():
    rng = np.random.default_rng(0)
    coins = rng.random(3000) < 0.5
    units = np.repeat(np.arange(3000), np.where(coins, 9, 3))
    check_assignment(coins[units], 0.5, units)
    with pytest.raises(DataError, match="`unit` names"):
        check_assignment(coins[units], 0.5)
    with pytest.raises(DataError, match="3,000 units"):
        check_assignment(coins[units], 0.6, units)


@pytest.mark.parametrize("users", [None, 300])
def test_chunks_add_up_to_the_whole_in_bounded_memory(users, monkeypatch):
    monkeypatch.setattr(assignment, "MAX_UNITS", 100)
    log = trial(3000, users=users)

    def sums(rows):
        return Assignment.of(rows["is_shown"], 0.5, rows["user_id"] if users else None)

    chunked, whole = sum(map(sums, log.iter_slices(700)), Assignment()).sums, sums(log).sums
    assert sorted(chunked.rows()) == sorted(whole.rows())
    assert len(chunked) == (100 if users else 1)


def test_a_small_update_may_lack_an_arm_but_a_large_one_may_not():
    Assignment.of([1] * 20, 0.95).check(both_arms=False)
    with pytest.raises(DataError, match="propensity says"):
        Assignment.of([1] * 2000, 0.95).check(both_arms=False)
