"""Off-policy estimates beside Open Bandit Pipeline's, and how often their intervals cover.

    python -m benchmarks.off_policy_obp DATA [--runs 1000]

DATA holds open_bandit/. `obp` pins old libraries: `pip install --no-deps obp seaborn`.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import softmax

from hedgerank.core.errors import RefusedError
from hedgerank.evaluation.off_policy import PolicyValue, policy_value

ESTIMATORS = ("ips", "self_normalised", "doubly_robust")


def agreement(folder: Path) -> pl.DataFrame:
    """Each log judges the other's policy, with a reward model fitted on the other log."""
    from obp import ope

    logs = {name: pl.read_csv(folder / f"{name}_men.csv.gz") for name in ("random", "bts")}
    peers = (
        ope.InverseProbabilityWeighting(),
        ope.SelfNormalizedInverseProbabilityWeighting(),
        ope.DoublyRobust(),
    )
    rows = []
    for name, other in (("random", "bts"), ("bts", "random")):
        log = logs[name]
        action, slot = log["item_id"].to_numpy(), log["position"].to_numpy() - 1
        reward, logged = log["click"].to_numpy(), log["propensity_score"].to_numpy()
        policy, model = shares_and_rates(logs[other])
        ours = policy_value(
            reward,
            logged=logged,
            target=policy[action, slot],
            predicted=model[action, slot],
            expected=(policy * model).sum(axis=0)[slot],
        )
        for estimator, peer in zip(ESTIMATORS, peers, strict=True):
            theirs = peer.estimate_policy_value(
                reward=reward,
                action=action,
                position=slot,
                pscore=logged,
                action_dist=np.tile(policy, (len(log), 1, 1)),
                estimated_rewards_by_reg_model=np.tile(model, (len(log), 1, 1)),
            )
            mine = getattr(ours, estimator)
            rows.append(
                {"log": name, "estimator": estimator, "hedgerank": mine.value, "obp": theirs}
                | {"gap": abs(mine.value - theirs), "low": mine.low, "high": mine.high}
                | {"effective_rows": ours.effective_rows}
            )
    return pl.DataFrame(rows)


def shares_and_rates(log: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """By item and slot: the share of impressions, and a smoothed click rate."""
    cell = (log["item_id"].to_numpy(), log["position"].to_numpy() - 1)
    shown, clicks = np.zeros((2, cell[0].max() + 1, cell[1].max() + 1))
    np.add.at(shown, cell, 1)
    np.add.at(clicks, cell, log["click"].to_numpy())
    return shown / shown.sum(axis=0), (clicks + 200 * log["click"].mean()) / (shown + 200)


@dataclass(frozen=True, kw_only=True)
class World:
    """Users of 20 kinds choose among 10 actions. Each user also has a level of their own."""

    users: int = 1000
    rate: float = 0.2
    distance: float = 1.0  # how far the target's preferences lie from the logging policy's

    def run(self, seed: int) -> tuple[PolicyValue, float]:
        """The estimates from one log, and the truth."""
        rng = np.random.default_rng(seed)
        taste = rng.normal(size=(20, 10))
        logging = softmax(taste, axis=1)
        target = softmax(taste + self.distance * rng.normal(size=taste.shape), axis=1)
        chance = self.rate * rng.uniform(0.2, 1.8, taste.shape)
        model = chance * rng.uniform(0.5, 1.5, taste.shape)

        user = np.repeat(np.arange(self.users), rng.geometric(0.1, self.users))
        kind = rng.integers(20, size=self.users)[user]
        level = rng.uniform(0, 2, self.users)[user]
        action = (logging.cumsum(axis=1)[kind, :-1] < rng.random((len(user), 1))).sum(axis=1)
        estimates = policy_value(
            rng.random(len(user)) < level * chance[kind, action],
            logged=logging[kind, action],
            target=target[kind, action],
            predicted=model[kind, action],
            expected=(target * model).sum(axis=1)[kind],
            unit=user,
        )
        return estimates, float((target * chance).sum(axis=1).mean())


def coverage(world: World, runs: int) -> dict[str, float]:
    """Of the runs that were not refused, the share whose interval holds the truth."""
    covered = []
    for seed in range(runs):
        try:
            estimates, truth = world.run(seed)
        except RefusedError:
            continue
        table = estimates.table()
        covered.append(((table["low"] <= truth) & (truth <= table["high"])).to_list())
    shares = dict(zip(ESTIMATORS, np.mean(covered, axis=0), strict=True))
    return shares | {"refused": 1 - len(covered) / runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    worlds = {
        "near policy": World(),
        "far policy": World(distance=3),
        "rare reward": World(rate=0.01),
        "far policy, rare reward": World(distance=3, rate=0.01),
    }
    with pl.Config(tbl_cols=-1, tbl_width_chars=140):
        print(pl.DataFrame({"world": k} | coverage(w, options.runs) for k, w in worlds.items()))
        print(agreement(options.data / "open_bandit"))


if __name__ == "__main__":
    main()
