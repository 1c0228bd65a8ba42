"""Fitting and evaluating a model of events, on sound logs and odd ones."""

import numpy as np
import polars as pl
import pytest
import torch

from hedgerank.config import Config
from hedgerank.core.batches import LIST_SIZE
from hedgerank.core.errors import ConfigError
from hedgerank.core.saved import SavedArrays
from hedgerank.evaluation.next_event import page_metrics
from hedgerank.features.event_lists import learning_encoder
from hedgerank.io.sources import open_sources
from hedgerank.ranker.softmax import softmax_gradient

LOG = {"kind": "events", "user": "session", "item": "item", "time": "time"}


def lists_of(frame):
    """The lists that training would draw from a log, in the order of time."""
    encoder = learning_encoder(Config.read({"log": LOG}), {"described": {}}, SavedArrays())
    rows = encoder.parser.log(next(open_sources(frame)[0].chunks()))
    encoder.retriever.note_ids(rows)
    encoder.open(19_723, (19_723, 19_730))
    (piece,) = encoder.pieces(rows)
    batch = encoder.learn(piece, 1)[0]
    return encoder, batch.take(np.argsort(batch.time, kind="stable"))


def test_a_list_knows_nothing_of_its_own_time_or_later(visits):
    log = visits(100).with_columns(pl.col("time") // 3600 * 3600)
    cut = log["time"].unique().sort()[10]
    again = log.filter(pl.col("time") == cut).with_columns(session="z" + pl.col("session"))
    short = lists_of(log.filter(pl.col("time") <= cut))[1]
    long = lists_of(pl.concat([log, again]))[1]

    def positives(batch):
        found = batch.numbers[(batch.time == 1000 * cut) & (batch.labels[:, 0] == 1)]
        return set(map(tuple, found.round(5).tolist()))

    assert positives(short)
    assert positives(short) <= positives(long)


def test_sampled_rows_are_no_views_and_stand_for_all_candidates(visits):
    encoder, batch = lists_of(log := visits(100))
    assert encoder.history.counters.counts[:, 0].sum() == 2 * len(log)
    labels, log_size = (each.reshape(-1, LIST_SIZE) for each in (batch.labels, batch.log_size))
    assert (np.nansum(labels, axis=1) == 1).all()
    known = log.filter(1000 * pl.col("time") < batch.time[-1])["item"].n_unique()
    assert np.exp(log_size[-1, labels[-1] == 0]).sum() == pytest.approx(known - 1)


def test_the_softmax_gradient_is_that_of_its_loss():
    torch.manual_seed(0)
    links = torch.randn(3, LIST_SIZE, 2, requires_grad=True)
    labels, observed = torch.zeros_like(links), torch.ones_like(links)
    labels[:, 0], labels[1, 1:3, 0], labels[2, 0, 1], observed[2, :, 1] = 1, 1, 0, 0
    log_size, weight = torch.rand(3, LIST_SIZE), torch.tensor([1.0, 2.0, 0.5])
    log_size[0, 20:] = -torch.inf
    loss = 0
    for number, task in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]:
        odds, chosen = (
            (links[number, :, task] + log_size[number]).exp(),
            labels[number, :, task] > 0,
        )
        softmax = -(odds[chosen] / (odds[chosen] + odds[~chosen].sum())).log().mean()
        loss += weight[number] * (softmax + 0.05 * odds.sum().log() ** 2 / 2) / (3 * LIST_SIZE)
    flat = (each.detach().flatten(0, 1) for each in (links, labels, observed))
    found = softmax_gradient(*flat, weight.repeat_interleave(LIST_SIZE), log_size.flatten())
    torch.testing.assert_close(found.view_as(links), torch.autograd.grad(loss, links)[0])


def test_page_metrics_by_hand():
    ndcg = (1 / np.log2(3) + 1 / np.log2(5)) / (1 + 1 / np.log2(3) + 1 / np.log2(4))
    found = page_metrics(np.array([9, 1, 8, 2, 3]), np.array([1, 2, 3]), 4)
    assert found == pytest.approx((ndcg, 2 / 3, 1 / 2))


def test_evaluate_gives_what_observing_and_recommending_would(shop, visits):
    later = visits(12, first=900).with_columns(pl.col("time") // 60 * 60)
    report = shop.evaluate(later, top=10)
    found = report["recommendations"].tables["metrics"].filter(task="view")
    by_hand = []
    for (time,), now in later.group_by("time", maintain_order=True):
        if len(answers := now.filter(type="view")["item"].unique()):
            page = [each["item"] for each in shop.recommend(now["session"][0], time=time, top=10)]
            by_hand.append(page_metrics(np.array(page), answers.to_numpy(), 10))
        shop.observe(now)
    assert found["method"].to_list() == ["model", "popularity", "recent popularity"]
    assert found["ndcg", "recall", "mrr"].row(0) == pytest.approx(np.mean(by_hand, axis=0))
    assert report.verdict.summary.startswith("On view, the model is better than")


def test_an_event_with_no_item_is_no_miss(shop, visits):
    later = visits(4, first=900)
    blanks = later.with_columns(pl.col("time") + 1, item=pl.lit(None, pl.Int64))
    metrics = shop.evaluate(pl.concat([later, blanks]))["recommendations"].tables["metrics"]
    assert metrics.filter(task="view")["requests"][0] == len(later.filter(type="view"))


def test_long_pages_are_as_long_for_the_baselines_and_have_a_limit(shop, visits):
    later = visits(1, first=900)
    assert (
        shop.evaluate(later, top=300)["recommendations"].tables["metrics"]["coverage"].min() > 0.7
    )
    for top in (0, 100_000):
        with pytest.raises(ConfigError, match="top must be"):
            shop.evaluate(later, top=top)


def test_a_log_with_no_times(fit_events, visits):
    log = visits(300).unique(["session", "item"], maintain_order=True).drop("time")
    is_last = pl.col("session").is_last_distinct()
    model = fit_events(log.filter(~is_last), {"time": None})
    metrics = model.evaluate(log.filter(is_last).head(60))["recommendations"].tables["metrics"]
    assert metrics["ndcg"][0] > 2 * metrics["ndcg"][1:].max()
    assert not {1, 2} & {each["item"] for each in model.recommend(recent=[1, 2], top=4)}
    model.observe(pl.DataFrame({"session": range(2500), "item": [391] * 2000 + [392] * 500}))
    retriever = model.scorer.retriever
    assert retriever.catalogue.ids(retriever.traffic.popularity.leaders[0, :2]) == [392, 391]


def test_one_item_or_one_user_gives_a_sound_answer(fit_events, visits):
    model = fit_events(visits(20).with_columns(item=pl.lit("007")))
    assert [each["item"] for each in model.recommend("s1")] == ["007"]
    assert any("could not be learned" in note for note in model.learned.notes)
    log = visits(60).with_columns(session=pl.lit("me"), item=pl.col("item") % 10)
    assert len(fit_events(log).recommend("me", top=20)) == 10


def test_bots_and_duplicates_hardly_move_the_items(shop, visits):
    before, row = shop.recommend(top=10), {"session": "bot", "type": "view"}
    start = visits(1, first=864)["time"][0]
    shop.observe(pl.DataFrame({"item": 399, "time": start + np.arange(50_000) // 20, **row}))
    shop.observe([{"session": "twice", "item": 398, "type": "view"}] * 100)
    assert shop.scorer.retriever.counted - shop.scorer.encoder.retriever.counted <= 6
    after = shop.recommend(top=10)
    assert len({e["item"] for e in before} & {e["item"] for e in after}) >= 8


def test_a_feature_of_the_item_cannot_pass_for_context(fit_events, visits):
    with pytest.raises(ConfigError, match=r'"shelf" is the same in every event.*of_item'):
        fit_events(visits(200), features={"categorical": ["shelf"]})


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"log": {"kind": "events", "item": "item"}}, "A session can be the user"),
        ({"log": LOG | {"position": "place"}}, "pages that were shown"),
        ({"live": {"delay": 60}}, "counts at once"),
        ({"tasks": {"plays": {"label": "plays", "kind": "amount"}}}, "name a `weight`"),
        ({"uncertainty": {}}, "error of a click probability"),
    ],
)
def test_a_config_that_needs_impressions_is_refused(sections, message):
    with pytest.raises(ConfigError, match=message):
        Config.read({"log": LOG} | sections)
