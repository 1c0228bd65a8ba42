"""The candidates of a log's requests: from files of them, a catalogue, or the log itself."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgerank.core.arrays import Array, Columns, concat, count, fingerprints, take
from hedgerank.core.columnar import Columnar
from hedgerank.core.errors import ConfigError, DataError, RefusedError
from hedgerank.core.keys import MISSING, Keys, combine, mix, uniform
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.decisions.segments import is_decision_log
from hedgerank.evaluation.policies.logged import LoggedCandidates, LoggedRequests, Outcomes
from hedgerank.evaluation.policies.plan import Plan
from hedgerank.evaluation.policies.served import served_requests
from hedgerank.evaluation.sampling import UserSample
from hedgerank.evaluation.unlearned import UnlearnedRows
from hedgerank.features.fields import read_fields, require_fields
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import TableRows, chunks_of, names, open_log, open_rows
from hedgerank.io.chunks import Chunk
from hedgerank.io.sources import CHUNK_ROWS, Source, listed
from hedgerank.policy.fields import CandidateField
from hedgerank.scoring.ranking import Decider
from hedgerank.scoring.scorer import Scorer

MOST_PAIRS = 50_000_000  # of a request and an item of a catalogue; beyond it, users are sampled


def logged_requests(
    scorer: Scorer, log: Any, plan: Plan, deciders: Iterable[Decider]
) -> LoggedRequests:
    """The requests of a log that the model has not learned.

    Args:
        scorer: The model.
        log: Files or frames, or the server's logs.
        plan: Says where the candidates are, and which columns are the reward and the propensity.
        deciders: The policies, whose fields are read with the candidates.
    """
    config, parser = scorer.config, scorer.encoder.parser
    if config.log.of_events:
        raise RefusedError(
            "Policies are compared on the pages that were shown, and a log of events has none. "
            "Serve this model, and fit a model of impressions on the server's log."
        )
    fields = list(dict.fromkeys(field for each in deciders for field in each.fields))
    if folders := [each for each in listed(log) if is_decision_log(each)]:
        if len(folders) < len(listed(log)):
            raise ConfigError(
                "Compare policies on the server's log or on other files, not on both."
            )
        if plan.candidates is not None or plan.propensity:
            raise ConfigError("The server's log has its own candidates and propensities.")
        return served_requests(scorer, folders, plan, fields)
    sources = open_log(config, log)
    if plan.candidates is None:
        return _own_rows(scorer, sources, plan, fields)
    given, request = open_rows(config, plan.candidates), config.log.request
    if request and any(source.has(request) for source in given):
        shown, notes = _shown(scorer, sources, plan, ()).outcomes, []
        offered = _from_files(parser, given, fields)
    else:
        catalogue = Catalogue(scorer, given, fields)
        rows = catalogue.affordable(_shown(scorer, sources, plan, catalogue.context))
        shown, offered = rows.outcomes, catalogue.crossed(rows)
        notes = [f"Every request has the catalogue's {len(catalogue):,} candidates."]
    return LoggedRequests(
        candidates=_matched(offered, shown, config.log.item),
        first_position=0 if shown.position is None else shown.position.min(),
        shown_rows=len(shown),
        sources=[*given, *sources],
        notes=notes,
    )


@dataclass(frozen=True, kw_only=True)
class _Shown(Columnar):
    features: Columns
    outcomes: Outcomes


def _shown(scorer: Scorer, sources: Sequence[Source], plan: Plan, kept: Sequence[str]) -> _Shown:
    """The log's impressions, with some of their features."""
    config, sample = scorer.config, UserSample[_Shown]()
    more = plan.reward_columns(config) + plan.propensity_columns(config, sources)
    for rows in UnlearnedRows(scorer, [TableRows(source) for source in sources], more):
        rows = rows.take(rows.impression)
        # A row with no request id is a request of its own.
        alone = mix(np.arange(sample.read + 1, sample.read + len(rows) + 1, dtype=np.uint64))
        requests = rows.requests(config.log.user)
        outcomes = plan.outcomes(config, rows, np.where(requests == MISSING, alone, requests))
        features = {name: column for name, column in rows.features.items() if name in kept}
        sample.add(_Shown(features=features, outcomes=outcomes), outcomes.unit)
    if not sample.kept:
        raise DataError("The log has no shown rows to compare policies on.")
    return sample.table()


def _matched(
    offered: Iterator[tuple[Rows, Keys]], shown: Outcomes, item: str | None
) -> Iterator[LoggedCandidates]:
    """Those of the candidates, given with their requests' keys, whose request is in the log."""
    requests, first, sizes = np.unique(shown.request, return_index=True, return_counts=True)
    pairs = combine(shown.request, shown.item)
    by_pair = np.argsort(pairs)
    pairs = pairs[by_pair]
    for rows, keys in offered:
        request, is_logged = find(keys, requests)
        if not is_logged.all():
            rows, keys, request = rows.take(is_logged), keys[is_logged], request[is_logged]
        if len(keys):
            items = rows.features[item] if item else np.full(len(keys), MISSING)
            pair, is_shown = find(combine(keys, items), pairs)
            logged = shown.take(np.where(is_shown, by_pair[pair], first[request]))
            outcomes = replace(logged, item=items, shown=is_shown, request_rows=sizes[request])
            yield LoggedCandidates(rows=rows, outcomes=outcomes)


def find(keys: Array, among: Array) -> tuple[Array, Array]:
    """Where some keys are in sorted ones, and whether they are there at all."""
    places = np.searchsorted(among, keys).clip(max=len(among) - 1)
    return places, among[places] == keys


def _from_files(
    parser: Parser, sources: Sequence[Source], fields: Sequence[CandidateField]
) -> Iterator[tuple[Rows, Keys]]:
    log, request = parser.config.log, str(parser.config.log.request)

    def check(source: Source) -> list[str]:
        source.require(request, "the request")
        return [*parser.require_features(source), request, *require_fields(source, fields)]

    for _, chunk in chunks_of(sources, check, "Ranking"):
        rows = parser.features(chunk)
        rows = replace(
            rows,
            extra=read_fields(parser, chunk, fields),
            request_id=chunk.keys(request, parser.matching(request)),
        )
        yield rows, rows.requests(log.user)


class _RowsWithFields(TableRows):
    """The rows of a log, with what the policies read among their `extra` columns."""

    def __init__(self, source: Source, fields: Sequence[CandidateField]) -> None:
        super().__init__(source)
        self._fields = fields

    def logged(self, parser: Parser) -> Iterator[LoggedRows]:
        def parse(chunk: Chunk) -> LoggedRows:
            rows = parser.log(chunk)
            return replace(rows, extra=rows.extra | read_fields(parser, chunk, self._fields))

        columns = [*parser.require_log(self.source), *require_fields(self.source, self._fields)]
        return map(parse, self._chunks(columns))


def _own_rows(
    scorer: Scorer, sources: Sequence[Source], plan: Plan, fields: Sequence[CandidateField]
) -> LoggedRequests:
    """Each logged list, with its own rows as its candidates."""
    config, log = scorer.config, scorer.config.log
    by = log.request if log.request and all(s.has(log.request) for s in sources) else log.user
    if not by:
        raise DataError("The log has no requests or users to rank for. Give candidates.")
    tables = [_RowsWithFields(source, fields) for source in sources]

    def candidates() -> Iterator[LoggedCandidates]:
        for rows in UnlearnedRows(scorer, tables, plan.reward_columns(config)):
            rows = rows.take(rows.impression & (rows.lists(log.user) != MISSING))
            if len(rows):
                outcomes = plan.outcomes(config, rows, rows.lists(log.user))
                yield LoggedCandidates(rows=replace(rows, position=None), outcomes=outcomes)

    note = f'With no `candidates`, policies only reorder the logged rows of each "{by}".'
    return LoggedRequests(candidates=candidates(), only_shown=True, sources=sources, notes=[note])


class Catalogue:
    """Items that were all candidates for every request. The rest of a row is the request's."""

    def __init__(
        self, scorer: Scorer, sources: Sequence[Source], fields: Sequence[CandidateField]
    ) -> None:
        config, parser, self._name = scorer.config, scorer.encoder.parser, names(sources)
        item, self._user = str(config.log.item), config.log.user
        per_request = config.log.user and any(source.has(config.log.user) for source in sources)
        if per_request or parser.predictions or not config.log.item:
            raise DataError(
                f"{self._name}: candidates are matched with the log by their request. They need "
                "the column that `request` in [log] names, unless they are a catalogue: one row "
                "for each item, with no user, for a model that needs no logged score."
            )

        def check(source: Source) -> None:
            source.require(item, "in a catalogue of candidates")
            require_fields(source, fields)

        parts = [
            (parser.attributes(chunk, parser.types), read_fields(parser, chunk, fields))
            for _, chunk in chunks_of(sources, check, "Reading")
        ]
        if not parts:
            raise DataError(f"{self._name} has no candidates.")
        self._items, self._fields = (concat(each) for each in zip(*parts, strict=True))
        if len(np.unique(self._items[item])) < len(self):
            raise DataError(
                f"{self._name} has an item twice, so it is no catalogue. For each request's own "
                "candidates, add the column that `request` in [log] names."
            )
        of_item = {*self._items, *scorer.encoder.notes["described"].get("item", [])}
        self.context = [name for name in parser.types if name not in of_item]  # from the log

    def __len__(self) -> int:
        return count(self._items)

    def affordable(self, log: _Shown) -> _Shown:
        """The log, or as many of its users as make about `MOST_PAIRS` pairs with the items."""
        first = np.unique(log.outcomes.request, return_index=True)[1]
        if (share := MOST_PAIRS / (len(first) * len(self))) >= 1:
            return log
        draws = uniform(log.outcomes.unit)
        return log.take(draws <= np.quantile(draws[first], share))

    def crossed(self, log: _Shown) -> Iterator[tuple[Rows, Keys]]:
        """Every item for every request in the log, with that request's key."""
        keys = log.outcomes.request
        _, first, request = np.unique(keys, return_index=True, return_inverse=True)
        for name in (name for name in log.features if name != self._user):
            self._require_context(name, log, first[request])
        step = max(1, CHUNK_ROWS // len(self))
        for start in range(0, len(first), step):
            requests = first[start : start + step]
            items, rows = np.tile(np.arange(len(self)), len(requests)), requests.repeat(len(self))
            features = take(log.features, rows) | take(self._items, items)
            yield Rows(features=features, extra=take(self._fields, items)), keys[rows]

    def _require_context(self, name: str, log: _Shown, first_of_request: Array) -> None:
        """A feature that follows the item would tell a policy what the log showed."""
        values, items = fingerprints({name: log.features[name]}), log.outcomes.item
        _, first, item = np.unique(items, return_index=True, return_inverse=True)
        repeats = len(items) > 2 * len(first) and (values != values[0]).any()
        of_item = repeats and (values == values[first[item]]).all()
        if of_item or (values != values[first_of_request]).any():
            raise RefusedError(
                f'The feature "{name}" depends on the item, so the log cannot give it for the '
                f"others in {self._name}. Add it to that catalogue, or give each request's own "
                "candidates."
            )
