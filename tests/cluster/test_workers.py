"""Two workers on a real two-node Ray cluster, in a namespace that has nothing but loopback.

What is passed to `inside` runs there. It travels by value, so it is defined within a function.
"""

import os
import re
import signal
import socket
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hedgerank
from benchmarks import ray_cluster
from benchmarks.ray_cluster import ADDRESS
from hedgerank.cli import main
from hedgerank.core.errors import ClusterError, DataError, RefusedError
from hedgerank.core.metrics import auc
from hedgerank.training import trainer as run

DAYS, KILLED_IN = 6, 5


@pytest.fixture(scope="module")
def inside():
    if not find_spec("ray") or not ray_cluster.possible():
        pytest.skip("needs Ray, and the right to make a network namespace")
    with ray_cluster.cluster(cpus=2) as call:
        yield call


@pytest.fixture(scope="module")
def config(configure):
    """Three signals for two workers, live state, a cap that evicts ids, and uneven shares."""
    return configure(
        live={},
        features={"max_ids": 78},
        training={"batch_size": 75},
        uncertainty={"tasks": ["click"]},
        debias={"fair": {"task": "watch", "given": ["length"]}},
        uplift={"shown": "shown", "propensity": 0.8, "reward": "reward"},
    )


@pytest.fixture(scope="module")
def trial(impressions):
    """Showing a row costs reward on the first tab, and earns it on the others."""

    def rows(days):
        log, rng = impressions(days, rows=1500), np.random.default_rng(list(days))
        shown = rng.random(len(log)) < 0.8
        chance = 0.5 + 0.3 * shown * np.where(log["tab"].to_numpy() == 0, -1, 1)
        return log.with_columns(shown=shown * 1, reward=(rng.random(len(log)) < chance) * 1)

    return rows


@pytest.fixture(scope="module")
def folder(inside, config, trial, write_toml, tmp_path_factory):
    """Holds the model of an undisturbed `hedgerank fit --ray`."""
    folder = tmp_path_factory.mktemp("ray")
    trial(range(DAYS)).write_parquet(folder / "log.parquet")
    write_toml(folder / "c.toml", config | {"log": config["log"] | {"path": "log.parquet"}})
    words = ["fit", folder / "c.toml", "--out", folder / "model", "--ray", ADDRESS, "--workers", 2]
    inside(main, list(map(str, words)))
    return folder


def test_two_workers_learn_what_one_process_does(folder, trial):
    later, one = trial([DAYS]), hedgerank.fit(folder / "c.toml", threads=1)
    ours, theirs = hedgerank.load(folder / "model").score(later), one.score(later)
    clicked, weight = later["clicked"].to_numpy() == 1, np.ones(len(later))
    found = [auc(clicked, each["click"].to_numpy(), weight) for each in (ours, theirs)]
    assert found[0] == pytest.approx(found[1], abs=0.003)
    assert ours.columns == theirs.columns
    assert not ours["click"].equals(theirs["click"])  # the steps were shared, not repeated
    for column in ("click.link_sd", "fair.z", "uplift"):
        assert np.corrcoef(ours[column], theirs[column])[0, 1] > 0.95
    assert ours["uplift.suppress"].any()
    assert (ours["uplift.suppress"] == theirs["uplift.suppress"]).mean() > 0.98


def test_the_model_goes_on_without_ray(folder, trial):
    model = hedgerank.load(folder / "model")
    assert model.update(trial([DAYS - 1]), threads=1, redelivered="skip").rows == 0
    assert model.update(trial([DAYS]), threads=1).rows == 1500


@pytest.mark.slow
def test_a_killed_worker_costs_its_period_and_changes_nothing(inside, folder, same_state, tmp_path):
    """Each worker notes the chunks that it fetches. One dies on fetching a late one."""

    def fetched(number, chunk):
        import torch.distributed as dist

        with (tmp_path / "fetched").open("a") as file:
            print(number, file=file)
        if number == KILLED_IN and dist.get_rank() == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    def fit():
        from unittest.mock import patch

        class Watched(tuple):
            def __reduce__(self):
                return fetched, tuple(self)

        def spooled(*spools, real=run.spooled):
            feed = real(*spools)
            return lambda number, period: (Watched([number, p]) for p in feed(number, period))

        with patch.object(run, "spooled", spooled):
            model = hedgerank.fit(folder / "c.toml", ray=ADDRESS)
        return model.scorer.snapshot, model.learned.notes

    snapshot, notes = inside(fit)
    undisturbed = hedgerank.load(folder / "model")
    same_state(hedgerank.Model(snapshot), undisturbed)
    assert snapshot.version == undisturbed.version
    assert re.fullmatch(r"2 Ray workers exchanged [1-9][\d.]* MB .* with 1 restart\.", notes[0])
    fetches = np.bincount(np.loadtxt(tmp_path / "fetched", int))
    assert set(fetches[1 : KILLED_IN - 1]) == {2}  # fetching runs a period ahead of learning


def test_ray_leaves_no_signal_handler_behind(inside, folder):
    """Ray Train's handler for Ctrl-C would start a local cluster, once the connection is closed."""

    def modules_of_the_handlers():
        handlers = (signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM))
        return [each.__module__ for each in handlers]

    assert not any(name.startswith("ray") for name in inside(modules_of_the_handlers))


@pytest.mark.slow
def test_an_update_that_collapses_is_refused_in_one_line(inside, folder, trial, tmp_path):
    trial([DAYS]).with_columns(clicked=1 - pl.col("clicked")).write_csv(tmp_path / "broken.csv")
    before = hedgerank.load(folder / "model")
    with pytest.raises(RefusedError) as alone:
        before.update(tmp_path / "broken.csv", threads=1)
    with pytest.raises(SystemExit) as ended:
        inside(main, ["update", f"{folder}/model", f"{tmp_path}/broken.csv", "--ray", ADDRESS])
    assert ended.value.code == f"Error: {alone.value}"
    assert hedgerank.load(folder / "model").version == before.version


@pytest.mark.slow
def test_an_error_that_one_workers_signal_meets_reaches_the_caller(inside, folder, trial):
    unfair = trial([DAYS]).with_columns(shown=pl.int_range(pl.len()) % 2)
    with pytest.raises(DataError, match="uplift") as alone:
        hedgerank.load(folder / "model").update(unfair, threads=1)
    with pytest.raises(DataError) as shared:
        inside(lambda: hedgerank.load(folder / "model").update(unfair, ray=ADDRESS))
    assert str(shared.value) == str(alone.value)


@pytest.mark.slow
def test_scores_come_in_order_and_equal_to_the_bit(inside, folder, trial, tmp_path):
    for day, size in enumerate([1500, 1, 700, 3, 1500]):
        trial([DAYS + day]).head(size).write_csv(tmp_path / f"{day}.csv")
    rows, out = f"{tmp_path}/*.csv", f"{tmp_path}/out.parquet"
    inside(main, ["score", f"{folder}/model", rows, "--out", out, "--ray", ADDRESS])
    alone = hedgerank.load(folder / "model").score(rows)
    assert_frame_equal(pl.read_parquet(out), alone, check_exact=True)


def test_more_workers_than_fit_are_refused_and_not_waited_for(inside, folder, trial):
    rows = trial([DAYS])
    with pytest.raises(ClusterError, match="no room for 5 × 1 CPUs: its nodes have 2, 2"):
        inside(lambda: hedgerank.load(folder / "model").score(rows, ray=ADDRESS, workers=5))


def test_an_address_where_nothing_listens_is_an_error(inside, config):
    def fit():
        with socket.socket() as silent:
            silent.bind(("127.0.0.1", 0))
            hedgerank.fit(config, "never read.csv", ray=f"127.0.0.1:{silent.getsockname()[1]}")

    with pytest.raises(ClusterError, match=r"No Ray cluster answers at 127\.0\.0\.1:\d+ \("):
        inside(fit)
