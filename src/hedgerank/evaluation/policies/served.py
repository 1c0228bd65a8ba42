"""The server's log as the places that were filled, and files of their requests' candidates."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Columns, concat
from hedgerank.core.errors import DataError, suggest
from hedgerank.core.keys import keys_of_values
from hedgerank.core.rows import LoggedRows
from hedgerank.decisions.files import inputs_of
from hedgerank.decisions.joining import Joined, Reading
from hedgerank.decisions.records import Fields
from hedgerank.decisions.table import BATCH_ROWS, column_of
from hedgerank.evaluation.held_out import UserSample
from hedgerank.features.parsing import Parser
from hedgerank.io.chunks import NEW
from hedgerank.io.sources import open_sources

REQUEST = "@list"
_NOTES = {
    "partial": "Left out {:,} requests of which only some candidates were logged. To compare "
    "policies, set `sample = 1` in [serving].",
    "unanswered": "Left out {:,} requests with no feedback.",
    "dropped": "The logging policy dropped candidates from {:,} requests. The log says nothing "
    "about a policy that shows those, and only a large gap is refused.",
}


class ServedLog:
    """Every returned item of an answered request is a place; one that was not seen earned 0."""

    def __init__(self, parser: Parser, reward: str | None, scratch: Path) -> None:
        self._parser, self._scratch = parser, scratch
        self._reward = LogColumn(
            target="extra", name="@earned", source=reward or 0, domain="real", purpose=""
        )
        self._features = frozenset(map(parser.column, parser.types))
        self._candidates: defaultdict[frozenset[str], list[Fields]] = defaultdict(list)
        self._places: list[tuple[Any, ...]] = []
        self._sample, self._tally = UserSample(parser.config), Counter[str]()
        self._requests = self._held = 0
        self._reported: set[str] = set()  # the fields that feedback gave for any item
        self.files: list[Path] = []
        self.notes: list[str] = []

    def read(self, folders: Sequence[Any], bookmarks: dict[int, int]) -> Columns:
        """The places of the requests beyond the bookmarks. Their candidates go to `files`."""
        reading = Reading(folders, bookmarks)
        for joined in reading.requests(unanswered=False):
            if len(joined.fields) < joined.decision.candidates:
                self._tally["partial"] += 1
            elif joined.fields and not joined.repeated:
                self._add(joined)
        self._tally["unanswered"] += reading.tally["unanswered"]
        self._flush()
        self._check_reward()
        self.notes = [_NOTES[key].format(size) for key, size in self._tally.items() if size]
        return concat([part.rows.features for part in self._sample.parts])

    def _check_reward(self) -> None:
        reward = self._reward.source
        if not isinstance(reward, str) or not self._reported or reward in self._reported:
            return
        if self._reported.isdisjoint(inputs_of(self._reward)):
            raise DataError(
                f'The reward "{reward}" was reported for no item. A whole page\'s outcome cannot '
                f"be credited to one place: test it with `ab`. {suggest(reward, self._reported)}"
            )

    def _add(self, joined: Joined) -> None:
        self._requests += 1
        self._reported.update(*joined.seen.values())
        self._tally["dropped"] += joined.decision.kept < joined.decision.candidates
        numbers, user = joined.decision.numbers.columns(), self._parser.config.log.user or ""
        place, chance = joined.choices["returned_at"], joined.choices["position_chance"]
        for fields in joined.fields:  # apart by the features given, so that the rest is looked up
            given = self._features.intersection(fields)
            self._candidates[given].append(fields | {REQUEST: self._requests, NEW: True})
        for row in np.flatnonzero(place >= 0).tolist():
            known = {name: float(column[row]) for name, column in numbers.items()}
            report = known | joined.fields[row] | joined.seen.get(row, {})
            ids = self._requests, joined.fields[row].get(user), joined.item(row)
            self._places.append((*ids, place[row], chance[row], row in joined.seen, report))
        self._held += len(joined.fields)
        if self._held >= BATCH_ROWS:
            self._flush()

    def _flush(self) -> None:
        for group in self._candidates.values():
            self.files.append(self._scratch / f"candidates-{len(self.files):06}.parquet")
            names = dict.fromkeys(name for row in group for name in row)
            _frame(group, list(names)).write_parquet(self.files[-1])
        if self._places:
            request, user, item, place, chance, seen, reports = zip(*self._places, strict=True)
            ids = {"user": user, "item": item}
            rows: Columns = {
                n: keys_of_values(ids[role]) for role, n in self._parser.config.log.ids.items()
            }
            rows |= {
                REQUEST: keys_of_values(request),
                "@position": np.array(place),
                "@chance": np.array(chance).clip(max=1),
                "@earned": np.where(seen, self._earned(reports), 0),
            }
            self._sample.add(
                LoggedRows(features=rows, labels={}, impression=np.array(seen)), {}, {}
            )
        self._candidates.clear()
        self._places, self._held = [], 0

    def _earned(self, reports: Sequence[Fields]) -> Any:
        if not isinstance(source := self._reward.source, str):
            return np.nan
        names = [source] if any(source in report for report in reports) else inputs_of(self._reward)
        chunk = next(open_sources(_frame(reports, list(names)))[0].chunks(rows=len(reports)))
        return chunk.numbers(source, "the reward")


def _frame(rows: Sequence[Fields], names: list[str]) -> pl.DataFrame:
    return pl.DataFrame({name: column_of([row.get(name) for row in rows]) for name in names})
