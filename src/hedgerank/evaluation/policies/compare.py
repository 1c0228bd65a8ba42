"""Each policy ranks the logged requests again, in bounded memory."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hedgerank.core.arrays import Array, Columns, count, take
from hedgerank.core.errors import ConfigError, DataError, RefusedError
from hedgerank.core.keys import MISSING, keys_of
from hedgerank.core.parallel import mapped
from hedgerank.core.results import Section
from hedgerank.core.rows import Rows
from hedgerank.decisions.lessons import bookmarks_in
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.evaluation.policies.exposure import Exposure, categories
from hedgerank.evaluation.policies.lists import MOST_PAIRS, Catalogue, from_files, own_lists
from hedgerank.evaluation.policies.plan import Plan
from hedgerank.evaluation.policies.reward import TITLE, Places
from hedgerank.evaluation.policies.served import REQUEST, ServedLog
from hedgerank.features.reading import open_rows
from hedgerank.io.sources import Source, open_sources
from hedgerank.io.spool import grouped
from hedgerank.scoring.scorer import Scorer

USUAL_TOP = 10
_SHOWN_ONLY = (
    "A policy must choose among all that the logging policy could have shown, and this log has "
    "only what it did show. Give `candidates`: each request's own, or a catalogue."
)
_NO_PROPENSITY = (
    "It needs a `reward`, and a `propensity`: the log's column with the chance of that item at "
    "that position."
)


@dataclass(kw_only=True)
class _Replay:
    candidates: Iterable[Rows]
    log: Columns  # the shown rows of their requests
    sources: Sequence[Source]  # in which to look for the names of categories
    lacks: str | None = None  # why no reward can be estimated
    notes: list[str] = field(default_factory=list)


class Comparison:
    """Checks a plan before any log is read, and then gives the sections on policies."""

    def __init__(self, scorer: Scorer, plan: Plan, threads: int) -> None:
        self._scorer, self._config, self._threads = scorer, scorer.config, threads
        self._parser, self.plan = scorer.encoder.parser, plan.completed(scorer.config)
        self._deciders = self.plan.deciders(scorer)
        self._keys = list({name: 0 for d in self._deciders.values() for name in d.extra_keys})
        self._given = [] if plan.candidates is None else open_rows(self._config, plan.candidates)
        self._catalogue, self.features = None, []  # those that the log must keep
        request = self._config.log.request
        if self._given and not (request and any(source.has(request) for source in self._given)):
            self._catalogue = Catalogue(self._parser, self._given, self._keys)
            of_item = scorer.encoder.notes["described"].get("item", [])
            self.features = self._catalogue.context(list(self._parser.types), of_item)

    def of_log(self, held_out: HeldOut, sources: Sequence[Source]) -> dict[str, Section]:
        """From a log that was read with the plan's `log_columns` and these `features`."""
        log, roles = Columns(), self._config.log
        rows = held_out.rows
        optional = {"@position": rows.position, "@weight": rows.weight}
        log |= {name: column for name, column in optional.items() if column is not None}
        log |= (
            rows.features
            | rows.extra
            | {"@request": rows.requests(roles.user), "@draw": held_out.draw}
        )
        log = take(log, rows.impression)
        log["@list"], notes = own_lists(log), []
        lacks = None if "@chance" in log else _NO_PROPENSITY
        if self._catalogue is not None:
            share = MOST_PAIRS / max(1, len(np.unique(log["@list"])) * len(self._catalogue))
            if share < 1:
                draw = log["@draw"][np.unique(log["@list"], return_index=True)[1]]
                kept = np.unique(log["@list"])[draw <= np.quantile(draw, share)]
                log = take(log, np.isin(log["@list"], kept))
            candidates = self._catalogue.crossed(log, self.features)
            notes = [f"Every request has the catalogue's {len(self._catalogue):,} candidates."]
        elif self._given:
            by, wanted = str(roles.request), np.unique(log["@list"])
            candidates = from_files(self._parser, self._given, by, self._keys, wanted)
        else:
            by = str(roles.request)
            if not (roles.request and all(source.has(by) for source in sources)):
                if not roles.user:
                    raise DataError(
                        "The log has no requests or users to rank for. Give candidates."
                    )
                by, log["@list"] = roles.user, log[roles.user]
            candidates = from_files(self._parser, sources, by, self._keys, np.unique(log["@list"]))
            notes = [f'With no `candidates`, policies only reorder the logged rows of each "{by}".']
            lacks = _SHOWN_ONLY
        if not count(log):
            raise DataError("The log has no shown rows to compare policies on.")
        named = [*self._given, *sources]
        return self._sections(
            _Replay(candidates=candidates, log=log, sources=named, lacks=lacks, notes=notes)
        )

    def of_served(self, folders: Sequence[Any]) -> dict[str, Section]:
        """From the server's logs, less the requests that the model has learned."""
        if self._given or self.plan.propensity:
            raise ConfigError("The server's log has its own candidates and propensities.")
        with tempfile.TemporaryDirectory(prefix="hedgerank-") as scratch:
            served = ServedLog(self._parser, self.plan.reward_source(self._config), Path(scratch))
            log = served.read(folders, bookmarks_in(self._scorer.snapshot.arrays))
            if not count(log):
                raise RefusedError(" ".join(["No request can be ranked again.", *served.notes]))
            sources, wanted = open_sources(served.files), np.unique(log["@list"])
            candidates = from_files(self._parser, sources, REQUEST, self._keys, wanted)
            return self._sections(
                _Replay(candidates=candidates, log=log, sources=sources, notes=served.notes)
            )

    def _sections(self, replay: _Replay) -> dict[str, Section]:
        config, plan, policies = self._config, self.plan, list(self._deciders)
        places, lacks = None, replay.lacks
        try:
            places = None if lacks else Places(config, plan, replay.log, policies)
        except RefusedError as refusal:
            lacks = str(refusal)
        exposure, examples, requests = None, {}, 0
        top = plan.top or self._usual_top(replay, places)
        scored = mapped(self._scored, replay.candidates, self._threads)
        for some in grouped(scored, lambda some: some.features["@list"]):
            rows = some.features
            lists, request = np.unique(rows["@list"], return_inverse=True)
            rankings = {name: each.rank(rows, request) for name, each in self._deciders.items()}
            if exposure is None:
                exposure, examples = Exposure(config, plan, rows), self._examples(rows)
            exposure.add(rows, {name: each.first(top)[0] for name, each in rankings.items()})
            requests += len(lists)
            if places:
                places.add(rows, rankings)
        if exposure is None:
            raise DataError("No candidate is for a logged request. Check their request ids.")
        about = [f"The top {top} of {requests:,} requests, ranked again.", *replay.notes]
        shows = exposure.section(
            policies, about, lambda k: self._spell(k, examples, replay.sources)
        )
        try:
            if not places:
                raise RefusedError(lacks)
            earns = places.section(min(top, places.depth), replay.notes)
        except RefusedError as refusal:
            earns = Section(title=TITLE, findings=[f"No reward is estimated. {refusal}"])
        return {"policy.exposure": shows, "policy.reward": earns}

    def _usual_top(self, replay: _Replay, places: Places | None) -> int:
        if replay.lacks == _SHOWN_ONLY:  # with room for all of a list, nothing could shift
            sizes = np.unique(replay.log["@list"], return_counts=True)[1]
            return int(np.clip(np.median(sizes) // 2, 1, USUAL_TOP))
        return min(USUAL_TOP, places.depth) if places else USUAL_TOP

    def _scored(self, rows: Rows) -> Rows:
        scored, size = self._scorer.score(rows), len(rows)
        names = ("@list", self._config.log.item, self.plan.length, self.plan.category)
        kept = {name: (scored.rows.features | rows.extra)[name] for name in names if name}
        for decider in self._deciders.values():
            kept |= decider.inputs(scored, size)
        return Rows(features=kept)

    def _examples(self, rows: Columns) -> dict[int, int]:
        """An item of each category."""
        if not (self.plan.category and self._config.log.item):
            return {}
        keys, first = np.unique(categories(rows[self.plan.category]), return_index=True)
        return dict(zip(keys.tolist(), rows[self._config.log.item][first].tolist(), strict=True))

    def _spell(self, keys: Array, examples: dict[int, int], sources: Sequence[Source]) -> list[str]:
        """A model holds only hashes. A category that no file names goes by one of its items."""
        category, table = str(self.plan.category), self._config.log.items
        if table and table.exists():
            tables = open_sources(table.path, separator=table.separator, columns=table.columns)
            sources = [*tables, *sources]
        tags = category in self._config.features.tags
        named = _texts(sources, category, set(keys.tolist()), tags=tags) | {int(MISSING): "(none)"}
        items = {key: examples.get(key, 0) for key in keys.tolist() if key not in named}
        ids = _texts(sources, self._config.log.item or "", set(items.values()), tags=False)
        named |= {key: f"like {ids.get(item, f'#{key:x}')}" for key, item in items.items()}
        return [named[key] for key in keys.tolist()]


def _texts(sources: Sequence[Source], name: str, keys: set[int], *, tags: bool) -> dict[int, str]:
    """What some keys of a column stand for. Reads no further than it must."""
    found: dict[int, str] = {}
    chunks = (c for source in sources if source.has(name) for c in source.chunks([name]))
    while keys - {int(MISSING), *found} and (chunk := next(chunks, None)) is not None:
        texts = (chunk.tags(name).list.first() if tags else chunk.text(name)).unique()
        found |= {k: t for k, t in zip(keys_of(texts).tolist(), texts, strict=True) if k in keys}
    return found
