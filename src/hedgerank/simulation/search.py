"""A search page whose widgets help or harm, with the true effect of each."""

import numpy as np
import polars as pl

from hedgerank.simulation.draws import Array, Traits, extended
from hedgerank.simulation.shopping import (
    INTENTS,
    LAYOUTS,
    QUERIES,
    QUERY_CHANCE,
    SLOTS,
    WIDGETS,
    Shopping,
)
from hedgerank.simulation.validation import check_range, codes, refuse, repeated, whole
from hedgerank.simulation.world import World, named

PER_SLOT = len(WIDGETS) // SLOTS


class SearchPage(World):
    """A shop's search results, with a widget in each of three slots.

    The logging policy leaves a slot empty with chance `withheld`. With `harmful=False`, every
    effect that would be negative is zero.
    """

    def __init__(
        self,
        *,
        users: int = 5_000,
        new_users_per_day: int | None = None,
        withheld: float = 0.05,
        harmful: bool = True,
        seed: int = 0,
    ) -> None:
        check_range(0, 1, withheld=withheld)
        self.withheld, self._harmful = withheld, harmful
        self._shoppers: Traits = {}
        super().__init__(
            users=users, new_users_per_day=new_users_per_day, rows_per_request=SLOTS, seed=seed
        )

    def users(self) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "user_id": np.arange(len(self._audience)),
                "device": named(("desktop", "phone"), self._shoppers["on_phone"]),
                "is_member": self._shoppers["is_member"],
                "joined_ms": self._audience.traits["joined_ms"],
            }
        )

    def items(self) -> pl.DataFrame:
        return pl.DataFrame({"widget": WIDGETS, "layout": list(LAYOUTS.values())})

    def truth(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with their exact effects, from `user_id`, `query`, `slot` and `widget`.

        `true_uplift` and `true_if_shown` (with this widget alone) are in revenue.
        """
        shopping = Shopping(
            self._shoppers,
            user=whole(rows, "user_id", below=len(self._audience)),
            query=codes(rows, "query", QUERIES),
            slot=whole(rows, "slot", below=SLOTS),
            widget=codes(rows, "widget", WIDGETS),
            harmful=self._harmful,
        )
        return rows.with_columns(true_intent=named(INTENTS, shopping.intent), **shopping.means())

    def requests(self) -> pl.DataFrame:
        request = self._requests["request_id"].to_numpy()
        row, place = np.divmod(np.arange(len(request) * len(WIDGETS)), len(WIDGETS))
        return self._requests[row].with_columns(
            query=named(QUERIES, self._queries(request)[row]),
            slot=place // PER_SLOT,
            widget=named(WIDGETS, self._deal(request).ravel()),
        )

    def logging_policy(self) -> pl.DataFrame:
        request = self._requests["request_id"].to_numpy()
        widget = self._deal(request)[:, :, 0].ravel()
        request, slot = request.repeat(SLOTS), np.tile(np.arange(SLOTS), len(request))
        is_shown = self._chance.uniform("withhold", request * SLOTS + slot) >= self.withheld
        return pl.DataFrame(
            {
                "request_id": request,
                "slot": slot,
                "widget": named(WIDGETS, widget),
                "is_shown": is_shown.astype(np.int64),
                "propensity": np.full(len(slot), 1.0 - self.withheld),
            }
        )

    def respond(self, decisions: pl.DataFrame, /) -> pl.DataFrame:
        """Serve each `request_id` with at most one `widget` in a `slot`; a log row for each row.

        A row with `is_shown` 0 is withheld. A `propensity` is passed on to the log, and other
        columns are ignored. The page's rewards are repeated on each of its rows.
        """
        row = self._find_requests(decisions)
        log = self._requests[row]
        user = log["user_id"].to_numpy()
        slot, widget = whole(decisions, "slot", below=SLOTS), codes(decisions, "widget", WIDGETS)
        given = "is_shown" in decisions
        shown = whole(decisions, "is_shown", below=2) if given else np.ones_like(row)
        served, first, page = np.unique(row, return_index=True, return_inverse=True)
        request = self._requests["request_id"].to_numpy()[served]
        offered = (self._deal(request)[page, slot] == widget[:, None]).any(axis=1)
        why = "is no candidate for its slot. Choose from requests()."
        refuse(decisions, "widget", ~offered, why)
        key = request[page] * SLOTS + slot
        refuse(decisions, "slot", repeated(key), "is twice in its request. Keep one widget.")

        query = self._queries(request)[page]
        shopping = Shopping(
            self._shoppers, user=user, query=query, slot=slot, widget=widget, harmful=self._harmful
        )
        clicked = shown * (self._chance.uniform("click", key) < shopping.clicks)
        lift = np.bincount(page, shown * shopping.lift)
        luck = self._chance.uniform("shop", request)  # one number, so a purchase implies a view
        viewed = luck < shopping.views[first] * (1 + lift / 2)
        purchased = luck < shopping.buys[first] * (1 + lift)
        abandoned = ~viewed & (np.bincount(page, clicked) == 0)
        experience = 2 * lift + 0.5 * purchased - 0.5 * abandoned
        self._record(row, pl.DataFrame({"user_id": user[first], "experience": experience}))
        revenue = purchased * shopping.basket[first] * self._basket_noise(request)
        return log.with_columns(
            query=named(QUERIES, query),
            slot=slot,
            widget=named(WIDGETS, widget),
            is_shown=shown,
            is_click=clicked,
            viewed=viewed.astype(np.int64)[page],
            purchased=purchased.astype(np.int64)[page],
            revenue=revenue.round(2)[page],
            abandoned=abandoned.astype(np.int64)[page],
        ).hstack(decisions.select(pl.col("^propensity$")).get_columns())

    def _queries(self, request: Array) -> Array:
        return np.searchsorted(QUERY_CHANCE.cumsum()[:-1], self._chance.uniform("query", request))

    def _deal(self, request: Array) -> Array:
        """The widgets in random order, dealt to the slots: [requests, slots, candidates]."""
        key = request[:, None] * len(WIDGETS) + np.arange(len(WIDGETS))
        return self._chance.uniform("deal", key).argsort(axis=1).reshape(-1, SLOTS, PER_SLOT)

    def _basket_noise(self, request: Array) -> Array:
        """Log-normal with mean 1 and spread 0.8, by the Box-Muller transform."""
        radius = np.sqrt(-2 * np.log(self._chance.uniform("radius", request)))
        normal = radius * np.cos(2 * np.pi * self._chance.uniform("angle", request))
        return np.exp(0.8 * normal - 0.8**2 / 2)

    def _grow(self, new_users: int) -> None:
        rng = self._chance.generator("shoppers", self.day)
        on_phone, is_member = rng.binomial(1, [[0.6], [0.3]], (2, new_users))
        new = {
            "on_phone": on_phone,
            "is_member": is_member,
            "keenness": rng.normal(0, 0.6, new_users) + 0.4 * is_member,
            "openness": rng.normal(0, 0.3, new_users) - 0.2 * on_phone,
            "spending": rng.lognormal(0, 0.3, new_users),
        }
        self._shoppers = extended(self._shoppers, new)

    def _experience(self, felt: pl.DataFrame) -> pl.DataFrame:
        return felt.group_by("user_id").mean()
