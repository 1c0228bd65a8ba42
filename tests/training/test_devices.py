"""What can be checked of training on a GPU, with or without one."""

import pytest
import torch

import hedgerank
from hedgerank.training.network import Network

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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_learns_what_a_cpu_does(configure, past, today):
    on_gpu, on_cpu = (
        hedgerank.fit(configure(**SIGNALS), past, device=device).score(today)["click"]
        for device in ("cuda", "cpu")
    )
    assert (on_gpu - on_cpu).abs().mean() < 0.02
