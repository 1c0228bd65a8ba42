"""From the whole catalogue to a page: retrieve candidates, score them, and apply the policy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hedgerank.core.errors import ConfigError, DataError, RefusedError
from hedgerank.core.keys import MISSING, Keys
from hedgerank.core.rows import Rows
from hedgerank.features.requests import Request
from hedgerank.features.retriever import NO_ITEMS, RECENT
from hedgerank.features.values import convert, feature_conversion, field_conversion
from hedgerank.policy.policy import Ranking
from hedgerank.policy.withholding import Flips
from hedgerank.retrieval.affinity import MOST_CANDIDATES, MOST_EXCLUDED, MOST_RECENT
from hedgerank.retrieval.candidates import CANDIDATES
from hedgerank.scoring.ranking import Answer, Decider, check_top
from hedgerank.scoring.scorer import Scored, Scorer

TOP, MOST_TOP = 20, 1000

_CANDIDATES_PER_PLACE = 4
_DEEPER = 6  # times as many candidates are retrieved when the policy leaves too few
_NO_USER = np.array([MISSING])


def refusal(scorer: Scorer) -> str | None:
    """Why a model cannot recommend, or None if it can."""
    config = scorer.config
    if not config.log.item:
        return "This model has no items to recommend. Name `item` in [log], and run `fit` again."
    if not config.tasks:
        return (
            "This model has no task by which to rank the catalogue. Add one, and run `fit` again."
        )
    if any(task.prediction for task in config.tasks.values()):
        return (
            "This model ranks by your own scores, which it does not have for the rest of the "
            "catalogue. Use `rank`, or fit a model with no `prediction`."
        )
    if not scorer.encoder.retriever:
        return (
            "This model was first fitted by a release that kept no catalogue of items, so "
            "`recommend` needs a new `fit`."
        )
    return None


class Recommender:
    """Recommends by one model and policy. Threads may share it.

    Attributes:
        refusal: Why the model cannot recommend, or None if it can.
        context: The features that a request must give: those that describe no user or item.
        context_fields: What the policy reads from a request: its fields that describe no item.
    """

    def __init__(self, decider: Decider) -> None:
        self._decider, self._scorer = decider, decider.scorer
        self._parser, self._log = self._scorer.encoder.parser, self._scorer.config.log
        self.refusal = refusal(self._scorer)
        self._item = str(self._log.item)
        described = self._scorer.encoder.notes["described"].get("item", ())
        self._of_item = {*map(self._parser.column, described), *decider.item_fields, self._item}
        self.context_fields = [each for each in decider.fields if each.name not in self._of_item]
        self.context = [
            name
            for name in self._parser.types
            if name not in self._parser.described and name not in self._log.ids.values()
        ]

    def answer(
        self,
        user: Any,
        context: Mapping[str, Any] | None = None,
        *,
        top: int = TOP,
        recent: Sequence[Any] = (),
        exclude: Sequence[Any] = (),
        time: int | None = None,
        flips: Flips | None = None,
    ) -> Answer:
        """Retrieve candidates and rank them. The answer's items are all that were retrieved.

        Args:
            user: The user's id, or None.
            context: The features that describe neither the user nor the item, and any of the
                user's that are to replace what is known.
            top: How many items are wanted. The answer may rank more.
            recent: Items that the user has just had besides those that are known, oldest first.
            exclude: Items to leave out.
            time: When it is ranked, in epoch milliseconds.
            flips: Reverses some decisions to withhold, at random.
        """
        self.check(top)
        self._check_context(context or {})
        shared = self._decider.request(user, [None], context, time).rows
        recent_keys = self._keys("recent", recent)[-MOST_RECENT:]
        if len(recent_keys):
            shared = replace(shared, features=shared.features | {RECENT: recent_keys[None]})
        return self.answer_parsed(shared, top, self._keys("exclude", exclude), flips)

    def answer_parsed(
        self, shared: Rows, top: int, excluded: Keys = NO_ITEMS, flips: Flips | None = None
    ) -> Answer:
        """Like `answer`, for one row with all that the candidates share."""
        user = shared.features[self._log.user] if self._log.user else _NO_USER
        recent = shared.features[RECENT][0] if RECENT in shared.features else NO_ITEMS
        size = max(CANDIDATES, _CANDIDATES_PER_PLACE * top)
        while True:
            ids, keys = self._scorer.retrieve(user, recent, excluded, size)
            request = self._request(shared, ids, keys)
            if not ids:
                return _nothing(request)
            answer = self._decider.decide(request, self._scorer.score(request.rows), flips)
            if len(answer.ranking.order) >= top or len(ids) < size or size == MOST_CANDIDATES:
                return answer
            size = min(MOST_CANDIDATES, _DEEPER * size)

    def check(self, top: int) -> None:
        """Raise unless the model can recommend so many items."""
        if self.refusal:
            raise RefusedError(self.refusal)
        check_top(top)
        if top is None or top > MOST_TOP:
            raise ConfigError(f"top must be from 1 to {MOST_TOP:,} to recommend, not {top}.")

    def _request(self, shared: Rows, ids: Sequence[Any], keys: Keys) -> Request:
        extra = {
            field.label: convert(field_conversion(self._parser, field), field.name, ids)
            for field in self._decider.fields
            if field.name == self._item
        }
        features = shared.features | {self._item: keys}
        return Request(ids, replace(shared, features=features, extra=shared.extra | extra))

    def _check_context(self, context: Mapping[str, Any]) -> None:
        for name in self._of_item.intersection(context):
            raise DataError(f'"{name}" describes the item, so it cannot be in the context.')
        given = self._decider.field_names.unnested(context) if context else context
        for name in (name for name in self.context if name not in given):
            raise DataError(
                f'The request has no "{name}". Give it in the context; null means unknown. If it '
                "describes the item, list it in `of_item` in [features] and run `fit` again."
            )

    def _keys(self, field: str, ids: Sequence[Any]) -> Keys:
        if isinstance(ids, str | bytes | Mapping) or not hasattr(ids, "__len__"):
            raise DataError(f'"{field}" must be a list of item ids, not {ids!r:.60}.')
        if len(ids) > MOST_EXCLUDED:
            raise DataError(f'"{field}" may have {MOST_EXCLUDED:,} items, and has {len(ids):,}.')
        if not len(ids):
            return NO_ITEMS
        return convert(feature_conversion(self._parser, self._item), field, list(ids))


def _nothing(request: Request) -> Answer:
    """The answer when every item is excluded or retired."""
    places = np.zeros(0, np.int64)
    ranking = Ranking(order=places, rank=places, score=np.zeros(0), parts={}, dropped={})
    return Answer([], Scored(request.rows, {}), ranking)
