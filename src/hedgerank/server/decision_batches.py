"""What the log keeps of some answers, with the chance of each random choice in them."""

from collections.abc import Iterable, Sequence
from itertools import chain, compress

import numpy as np

from hedgerank.config.sections import Log
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.rows import Rows
from hedgerank.decisions.framing import key_of
from hedgerank.decisions.json_columns import JsonColumns, packed
from hedgerank.decisions.payloads import CHOICES, FIRST_PLACE, DecisionBatch, NumberColumns
from hedgerank.features.parsing import Parser
from hedgerank.scoring.ranking import Answer
from hedgerank.server.deployment import Deployment
from hedgerank.server.rank_call import RankCall
from hedgerank.state.pending import PendingImpressions


def decision_batch(
    deployment: Deployment, calls: Sequence[RankCall], rng: np.random.Generator
) -> DecisionBatch:
    """The calls, with the candidates that were returned, took part in the flips, or are sampled."""
    parser, serving = deployment.scorer.encoder.parser, deployment.serving
    log, answers = parser.config.log, [call.answer for call in calls if call.answer]
    sizes = np.array([len(call.candidates) for call in calls])
    choices, signals, numbers = dict.fromkeys(CHOICES, np.zeros(0)), Columns(), Columns()
    if answers:
        choices = _choices([call for call in calls if call.answer], serving.shuffle)
        choices["sampled"] = rng.random(sizes.sum()) < serving.sample
        signals, numbers = _signals(answers), _served_numbers(parser, answers)
    wanted = (choices["returned_at"] >= 0) | (choices["propensity"] > 0) | (choices["sampled"] > 0)
    logged, mask = np.flatnonzero(wanted), wanted.tolist()

    def picked(columns: Columns, dtype: str) -> NumberColumns:
        return NumberColumns.of({name: each[logged] for name, each in columns.items()}, dtype)

    candidates = [*compress(chain.from_iterable(call.candidates for call in calls), mask)]
    contexts = [
        call.context | {log.user: call.user} if log.user else call.context for call in calls
    ]
    return DecisionBatch(
        model_version=deployment.version,
        ids=[str(call.id) for call in calls],
        arms=[call.arm for call in calls],
        users=packed([call.user for call in calls]),
        activity=[_activity(call.answer) for call in calls],
        candidates=sizes.tolist(),
        kept=[len(call.answer.ranking.order) if call.answer else 0 for call in calls],
        logged=np.diff(np.searchsorted(logged, np.cumsum(sizes)), prepend=0).tolist(),
        shuffled=[call.unshuffled is not None for call in calls],
        context=JsonColumns.of_mappings(contexts),
        items=packed([*compress(chain.from_iterable(each.items for each in answers), mask)]),
        given=JsonColumns.of_candidates(candidates, log.item or ""),
        choices=picked(choices, "<f8"),
        signals=picked(signals, "<f4"),
        numbers=picked(numbers, "<f8"),
        first_places=_first_places(log, calls, choices) if deployment.counts_pending else b"",
    )


def _first_places(log: Log, calls: Sequence[RankCall], choices: Columns) -> bytes:
    answered = [(n, call, call.answer) for n, call in enumerate(calls) if call.answer]
    if not answered:
        return b""
    features = [answer.scored.rows.features for _, _, answer in answered]
    sizes = [len(answer.items) for _, _, answer in answered]
    users = {log.user: np.array([each[log.user][0] for each in features])} if log.user else {}
    ids = np.array([key_of(str(call.id)) for _, call, _ in answered]).view(np.uint64)
    viewers = Rows(features=users, request_id=ids).viewers(log.user)
    rows = np.flatnonzero(choices["returned_at"] < PendingImpressions.PLACES)
    owners, places = np.arange(len(sizes)).repeat(sizes)[rows], np.empty(len(rows), FIRST_PLACE)
    places["request"], places["viewer"] = (
        np.array([n for n, *_ in answered])[owners],
        viewers[owners],
    )
    places["item"] = _end_to_end([each[str(log.item)] for each in features], sizes)[rows]
    return places.tobytes()


def _end_to_end(columns: Sequence[Array], sizes: Sequence[int]) -> Array:
    """The columns of several requests, of which some may have one value for all candidates."""
    pairs = zip(columns, sizes, strict=True)
    return np.concatenate(
        [each if len(each) == size else each.repeat(size) for each, size in pairs]
    )


def _choices(calls: Sequence[RankCall], shuffle: float) -> Columns:
    rankings = [call.answer.ranking for call in calls if call.answer]
    sizes = [len(ranking.score) for ranking in rankings]
    starts, total = np.cumsum(sizes) - sizes, sum(sizes)
    orders = [ranking.order[: call.body.top] for call, ranking in zip(calls, rankings, strict=True)]
    counts, order = [len(each) for each in orders], np.concatenate(orders)
    returned = order + starts.repeat(counts)
    returned_at, chance = np.full((2, total), np.nan)
    returned_at[returned] = np.arange(len(order)) - (np.cumsum(counts) - counts).repeat(counts)
    chance[returned] = 1
    if shuffle:
        # Given the flips, an item takes a place either as the policy intended or in a shuffle.
        intended = [
            order if call.unshuffled is None else call.unshuffled[: len(order)]
            for call, order in zip(calls, orders, strict=True)
        ]
        pinned = _filled((ranking.pinned for ranking in rankings), sizes, False)[returned]
        free = [
            len(r.order) - (0 if r.pinned is None else r.pinned[r.order].sum()) for r in rankings
        ]
        by_chance = np.where(pinned, 1, 1 / np.array(free).clip(min=1).repeat(counts))
        chance[returned] = (1 - shuffle) * (order == np.concatenate(intended)) + shuffle * by_chance
    return {
        "index": np.arange(total) - starts.repeat(sizes),
        "score": np.concatenate([ranking.score for ranking in rankings]),
        "returned_at": returned_at,
        "position_chance": chance,
        "propensity": _filled((ranking.propensity for ranking in rankings), sizes, np.nan),
        "withheld": _filled((ranking.withheld for ranking in rankings), sizes, False),
    }


def _filled(columns: Iterable[Array | None], sizes: Sequence[int], blank: float) -> Array:
    """The columns of several requests end to end, with `blank` for a request that has none."""
    blanks = np.full(max(sizes), blank)
    pairs = zip(columns, sizes, strict=True)
    return np.concatenate([blanks[:size] if each is None else each for each, size in pairs])


def _signals(answers: Sequence[Answer]) -> Columns:
    names = [name for name, each in answers[0].scored.columns.items() if each.dtype.kind != "U"]
    return {name: np.concatenate([a.scored.columns[name] for a in answers]) for name in names}


def _served_numbers(parser: Parser, answers: Sequence[Answer]) -> Columns:
    """Numbers and times that may have been looked up. A label may be made of them."""
    sizes, numbers = [len(answer.items) for answer in answers], {}
    for name, kind in parser.types.items():
        if kind in ("number", "time") and name in parser.described:
            columns = [answer.scored.rows.features[name] for answer in answers]
            numbers[parser.column(name)] = _end_to_end(columns, sizes)
    return numbers


def _activity(answer: Answer | None) -> str | None:
    levels = answer.scored.columns.get("activity") if answer else None
    return None if levels is None else str(levels[0])
