"""The parts of a training step that are written out by hand, against plain statements of them."""

import numpy as np
import pytest
import torch

from hedgerank.config import Config
from hedgerank.core.batches import FieldSlots
from hedgerank.features.layout import Layout
from hedgerank.ranker import ranker as ranker_module
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.ranker.examples import Examples

SLOTS = 50


def examples(size, *, fields=1, numbers=1, tasks=1, seed=0):
    rng = np.random.default_rng(seed)
    return Examples(
        slots=rng.integers(SLOTS, size=(size, fields)),
        tags=rng.integers(SLOTS, size=(size, 1, 3)) * rng.integers(2, size=(size, 1, 3)),
        numbers=rng.normal(size=(size, numbers)).astype(np.float32),
        position=rng.integers(5, size=size),
        labels=rng.random((size, tasks), np.float32),
        observed=(rng.random((size, tasks)) < 0.8).astype(np.float32),
        weight=rng.random(size, np.float32) + 0.5,
    )


@pytest.mark.parametrize(("in_bfloat16", "tolerance"), [(False, 1e-4), (True, 0.1)])
@pytest.mark.parametrize("cross_layers", [0, 1, 3])
def test_the_backward_pass_agrees_with_autograd(cross_layers, in_bfloat16, tolerance, configure):
    config = Config.read(configure(log={"position": "at"}, ranker={"cross_layers": cross_layers}))
    layout = Layout(config, {})
    with torch.random.fork_rng():
        torch.manual_seed(0)
        ranker = ranker_module.Ranker(config, layout, torch.device("cpu"))
        ranker.optimiser.latest.normal_(std=0.08)
        ranker.table.rows = torch.randn(SLOTS, 8).numpy() / 2
    ranker._has_bfloat16, ranker._tile_rows = in_bfloat16, 256
    ranker.position_share[:5] = torch.arange(1.0, 6)
    ranker.targets.per_unit[:], ranker.targets.scale[2] = torch.tensor([1, 0.5, 2]), 3
    rows = examples(600, fields=layout.categorical, numbers=len(layout.numbers), tasks=3)
    numbers, position, labels, observed, weight = (
        torch.from_numpy(each)
        for each in (rows.numbers, rows.position, rows.labels, rows.observed, rows.weight)
    )

    with ranker.optimiser.learning(horizon=1):
        embedded = ranker.table.read(rows).requires_grad_()
        links = ranker(embedded, numbers, position)[0]
        click, watch, stars = links.T
        partition = torch.stack([torch.nn.functional.softplus(click), watch.exp(), stars**2 / 2], 1)
        losses = (observed * partition - labels * links) * torch.tensor([1, 0.5, 2 / 3])
        loss = weight @ losses.sum(1) / len(rows)
        expected = torch.autograd.grad(loss, [embedded, *ranker.parameters()])
        own_links, gradient = ranker.backpropagate(rows)

    found = [own_links, gradient, *(weights.grad for weights in ranker.parameters())]
    for ours, theirs in zip(found, [links.detach(), *expected], strict=True):
        assert (ours - theirs).norm() < tolerance * theirs.norm()


def test_a_sparse_step_is_adagrad_on_each_slots_summed_gradient():
    rows, rng = examples(200, fields=1), np.random.default_rng(1)
    batch = FieldSlots(slots=rows.slots, tags=np.where(rows.tags > 0, rows.tags + SLOTS, 0))
    gradient, transform = (rng.normal(size=shape).astype("f") for shape in [(200, 2, 4), (2, 4, 4)])
    sums = np.zeros((2 * SLOTS, 4))
    for slot, tags, (own, pooled) in zip(batch.slots, batch.tags[:, 0], gradient, strict=True):
        sums[slot] += 200 * own @ transform[0]
        for tag in tags[tags > 0]:
            sums[tag] += 200 * pooled @ transform[1] / np.count_nonzero(tags)
    sums[0] = 0
    squares = (sums**2).mean(axis=1, keepdims=True)

    table = SparseTable(4, rate=0.1, inertia=5)
    table.resize(2 * SLOTS, np.zeros(0, int))
    for _ in range(2):
        table.step(batch, torch.from_numpy(gradient), transform=torch.from_numpy(transform))
    expected = -0.1 * sums * ((squares + 5) ** -0.5 + (2 * squares + 5) ** -0.5)
    np.testing.assert_allclose(table.rows, expected, atol=1e-5)
