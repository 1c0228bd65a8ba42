"""A world made from a table of every user's response to every item, such as the Jester ratings."""

from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.io.sources import open_sources
from hedgerank.simulation.audience import Audience, midnight
from hedgerank.simulation.draws import Array, Chance
from hedgerank.simulation.validation import check_range, refuse, repeated, whole
from hedgerank.simulation.world import World

_REGULAR, _OCCASIONAL = 0.8, 0.15  # the chance of a visit on any day


class ResponseTable(World):
    """Real responses behind simulated visits. A visit shows items that the user has not had.

    Users and items are numbered from 0, the items in the order in which they arrive.

    Args:
        table: A file or a frame with one row for each user and item.
        user: Its column of users.
        item: Its column of items.
        response: Its column of responses, or a SQL expression.
        like_above: A response above this is a like.
        first_items: The share of the items that exist from the start.
        arrivals_from: The day, counted from 0, on which the others begin to arrive.
        arrival_days: Over how many days they arrive.
        top: How many items a visit shows.
        seed: Decides who is a regular, the order of the items, and the visits.
    """

    def __init__(
        self,
        table: Any,
        *,
        user: str = "user",
        item: str = "item",
        response: str = "rating",
        like_above: float = 0.0,
        first_items: float = 0.32,
        arrivals_from: int = 4,
        arrival_days: int = 30,
        top: int = 1,
        seed: int = 0,
    ) -> None:
        check_range(0, 1, first_items=first_items)
        check_range(1, arrival_days=arrival_days, top=top)
        check_range(0, arrivals_from=arrivals_from, seed=seed)
        self._user_names, names, responses = _read(table, user, item, response)
        order = Chance(seed).generator("arrivals").permutation(len(names))
        self._item_names, self._responses = names[order], responses[:, order]
        first = max(1, round(first_items * len(order)))
        later = np.linspace(0, arrival_days, len(order) - first, endpoint=False).astype(np.int64)
        self._arrival = np.append(np.zeros(first, np.int64), arrivals_from + later)
        self._had = np.zeros(responses.shape, bool)
        self._like_above, self.top = like_above, top
        super().__init__(
            users=len(responses),
            new_users_per_day=0,
            rows_per_request=top,
            seed=seed,
            audience=_Panel,
        )

    def users(self) -> pl.DataFrame:
        columns = {"name": self._user_names, "is_regular": self._audience.traits["is_regular"]}
        return pl.DataFrame({"user_id": np.arange(len(self._audience))} | columns)

    def items(self) -> pl.DataFrame:
        columns = {"name": self._item_names, "created_ms": midnight(self._arrival)}
        return pl.DataFrame({"item_id": np.arange(len(self._arrival))} | columns)[: self._items]

    def truth(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with `true_response` and `true_like`, from `user_id` and `item_id`."""
        user = whole(rows, "user_id", below=len(self._audience))
        response = self._responses[user, whole(rows, "item_id", below=self._items)]
        return rows.with_columns(true_response=response, true_like=self._liked(response))

    def requests(self) -> pl.DataFrame:
        row, item = np.nonzero(self._offered[self._requests["user_id"].to_numpy()])
        return self._requests[row].with_columns(item_id=item)

    def logging_policy(self) -> pl.DataFrame:
        """Items drawn at random."""
        candidates = self.requests()
        key = candidates["request_id"] * len(self._arrival) + candidates["item_id"]
        return (
            candidates.with_columns(luck=self._chance.uniform("order", key.to_numpy()))
            .sort("request_id", "luck")
            .select("request_id", "item_id", propensity=1 / pl.len().over("request_id"))
            .filter(pl.int_range(pl.len()).over("request_id") < self.top)
        )

    def respond(self, ranked: pl.DataFrame, /) -> pl.DataFrame:
        """Show each `request_id` its `item_id`s, and return one impression for each row.

        A `propensity` is passed on to the log, and other columns are ignored.
        """
        row = self._find_requests(ranked)
        log = self._requests[row]
        user, item = log["user_id"].to_numpy(), whole(ranked, "item_id", below=self._items)
        why = "is no candidate of its request. Choose from requests()."
        refuse(ranked, "item_id", ~self._offered[user, item], why)
        twice = repeated(row * self._items + item)
        refuse(ranked, "item_id", twice, "is twice in its request. Keep one.")
        self._answered[row] = self._had[user, item] = True
        response = self._responses[user, item]
        log = log.with_columns(item_id=item, response=response, is_like=self._liked(response))
        return log.hstack(ranked.select(pl.col("^propensity$")).get_columns())

    def _liked(self, response: Array) -> Array:
        return (response > self._like_above).astype(np.int64)

    def _grow(self, new_users: int) -> None:
        self._items = int(np.searchsorted(self._arrival, self.day, "right"))
        self._offered = ~self._had[:, : self._items]


class _Panel(Audience):
    """Half the users are regulars. A visit is one request, and nobody joins, leaves or tires."""

    def admit(self, count: int, day: int) -> None:
        if count:
            super().admit(count, day)
            places = self.chance.generator("regulars").permutation(count)
            self.traits["is_regular"] = places < count / 2

    def visit_chance(self, day: int) -> Array:
        return np.where(self.traits["is_regular"], _REGULAR, _OCCASIONAL)

    def _request_counts(self, day: int, total: int | None) -> Array:
        return super()._request_counts(day, total).clip(max=1)


def _read(table: Any, user: str, item: str, response: str) -> tuple[pl.Series, pl.Series, Array]:
    """The users and the items in order of first appearance, and the [users, items] responses."""
    parts = []
    for source in open_sources(table):
        for chunk in source.chunks():
            values = pl.Series(chunk.numbers(response, "the response"), nan_to_null=True)
            part = pl.DataFrame({"user": chunk.text(user), "item": chunk.text(item)})
            parts.append(part := part.with_columns(response=values))
            sound = pl.all_horizontal(pl.all().is_not_null(), pl.col("response").is_finite())
            for row in part.select(~sound).to_series().arg_true().head(1):
                raise DataError(f"{chunk.where(row)}: each row needs a user, item and response.")
    if not parts:
        raise DataError("Simulation: the table of responses has no rows.")
    rows = pl.concat(parts)
    for name, thing, _ in rows.filter(rows.select("user", "item").is_duplicated()).head(1).rows():
        raise DataError(f'Simulation: user "{name}" has two responses to item "{thing}". Keep one.')
    users, items = (rows[name].unique(maintain_order=True) for name in ("user", "item"))
    if len(rows) < len(users) * len(items):
        name, count = rows["user"].value_counts().sort("count", "user").row(0)
        raise DataError(
            f"Simulation: the table needs every user's response to every item, but user "
            f'"{name}" has {count} of {len(items)}. Keep only the users who have them all.'
        )
    places = (rows[each.name].cast(pl.Enum(each)).to_physical() for each in (users, items))
    responses = np.empty((len(users), len(items)))
    responses[tuple(place.to_numpy() for place in places)] = rows["response"]
    return users, items, responses
