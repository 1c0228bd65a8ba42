"""What can be checked of training on a GPU, with or without one."""

import polars as pl
import pytest
import torch

import hedgerank
from hedgerank.simulation import trial
from hedgerank.training.network import Network

DEVICES = ("cuda", "cpu")
SIGNALS = {
    "uncertainty": {"estimators": ["link_sd", "error", "ensemble", "dropout"]},
    "debias": {"fair": {"task": "watch", "given": ["length"]}},
}


def test_the_graph_of_another_device_is_traced_from_a_copy_on_the_cpu(configure, past, monkeypatch):
    export, graphs = Network.export, []

    def as_if_elsewhere(network):
        monkeypatch.undo()
        graphs.append(export(network))
        network.device = torch.device("meta")  # nothing can be traced there
        graphs.append(export(network))
        return graphs[-1]

    monkeypatch.setattr(Network, "export", as_if_elsewhere)
    hedgerank.fit(configure(**SIGNALS), past)
    assert graphs[1] == graphs[0]


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@needs_gpu
@pytest.mark.parametrize(
    "changes",
    [
        SIGNALS,
        SIGNALS | {"live": {}, "log": {"position": "tab"}, "features": {"categorical": ["author"]}},
        {"uncertainty": {}, "tasks": {"click": {"label": "clicked", "prediction": "chance"}}},
    ],
    ids=["signals", "live", "own scores"],
)
def test_a_gpu_learns_what_a_cpu_does_and_each_goes_on_from_the_other(
    configure, past, today, changes
):
    models = [hedgerank.fit(configure(**changes), past, device=each) for each in DEVICES]
    for model, device in zip(models, reversed(DEVICES), strict=True):
        model.update(today, device=device)
    on_gpu, on_cpu = (model.score(today) for model in models)
    for column in ("click", "click.link_sd"):
        assert (on_gpu[column] - on_cpu[column]).abs().mean() < 0.02


@needs_gpu
@pytest.mark.parametrize(
    "settings", [{}, {"rule": "certified"}, {"rule": "coco-f-beta", "learner": "two-model"}]
)
def test_a_gpu_learns_uplift(settings):
    config = {
        "features": {"numeric": ["x0", "x1", "x2", "x3"], "categorical": ["slot"]},
        "uplift": {"shown": "is_shown", "propensity": 0.5, "reward": {"reward": 1.0}} | settings,
    }
    scored = hedgerank.fit(config, trial(60_000), device="cuda").score(trial(2_000, seed=1))
    assert scored.select(pl.corr("uplift", "true_uplift")).item() > 0.5


@needs_gpu
def test_a_gpu_learns_a_log_of_events(past):
    log = {"kind": "events", "time": "time", "user": "user_id", "item": "item_id"}
    on_gpu, on_cpu = (
        hedgerank.fit({"log": log}, past.filter(clicked=1), device=each).recommend(
            user="u1", top=10
        )
        for each in DEVICES
    )
    assert len({each["item"] for each in on_gpu} & {each["item"] for each in on_cpu}) >= 7
