"""A short-video platform that writes logs, runs closed loops and knows the truth."""

import numpy as np
import polars as pl

from hedgerank.simulation.audience import midnight
from hedgerank.simulation.catalogue import Inventory
from hedgerank.simulation.draws import Chance
from hedgerank.simulation.premises import BAD_MISS, Boredom, RecentClicks
from hedgerank.simulation.retrieval import POPULAR, SOURCES, Retrieval
from hedgerank.simulation.validation import check_range, codes, refuse, repeated, whole
from hedgerank.simulation.viewing import Viewing
from hedgerank.simulation.world import World, named


class VideoPlatform(World):
    """A feed with skewed users and videos, daily uploads, and biases of length and position.

    Each request has `candidates` videos. The logging policy shows `top` of them, in random order
    for a share `shuffled` of requests. `personal_length_effect` is the standard deviation between
    users of the exponent (0.6 on average) with which watch time follows length.

    Three premises are off by default. `leave_after_miss` is the chance that an occasional user
    leaves for good after a video that they dislike. `boredom` is the preference that a category
    loses when it fills a user's feed. `retrieval_by_clicks` is the share of the popular videos'
    weight in retrieval that follows their recent clicks.
    """

    def __init__(
        self,
        *,
        users: int = 2_000,
        items: int = 2_000,
        new_items_per_day: int | None = None,
        new_users_per_day: int | None = None,
        candidates: int = 40,
        top: int = 10,
        shuffled: float = 0.2,
        personal_length_effect: float = 0.0,
        leave_after_miss: float = 0.0,
        boredom: float = 0.0,
        retrieval_by_clicks: float = 0.0,
        seed: int = 0,
    ) -> None:
        check_range(1, items=items)
        check_range(1, items, candidates=candidates)
        check_range(1, candidates, top=top)
        check_range(0, 1, shuffled=shuffled, personal_length_effect=personal_length_effect)
        check_range(0, 1, leave_after_miss=leave_after_miss)
        check_range(0, 0.99, retrieval_by_clicks=retrieval_by_clicks)
        check_range(0, new_items_per_day=new_items_per_day, boredom=boredom, seed=seed)
        self._leave_after_miss, self._boredom = leave_after_miss, Boredom(boredom)
        self._clicks = RecentClicks(retrieval_by_clicks)
        self._candidates, self.top, self._shuffled = candidates, top, shuffled
        self._first_items = items
        self._new_items = round(items / 50) if new_items_per_day is None else new_items_per_day
        self._catalogue = Inventory(
            Chance(seed), authors=max(1, items // 8), personal_length_effect=personal_length_effect
        )
        super().__init__(
            users=users, new_users_per_day=new_users_per_day, rows_per_request=top, seed=seed
        )

    def users(self) -> pl.DataFrame:
        joined = self._audience.traits["joined_ms"]
        return self._catalogue.viewer_table().with_columns(joined_ms=joined)

    def items(self) -> pl.DataFrame:
        return self._catalogue.video_table()

    def truth(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with their exact means, from `user_id` and `video_id`.

        `true_watch` is in seconds. Without a `position` the video is at the top, and without a
        `source` it is `popular`. Boredom is as of the day of `time_ms`, or else of today.
        """
        user = whole(rows, "user_id", below=len(self._audience))
        video = whole(rows, "video_id", below=len(self._retrieval.hand_of))
        time = rows["time_ms"].cast(pl.Int64).to_numpy() if "time_ms" in rows else None
        viewing = Viewing(
            self._catalogue,
            user=user,
            video=video,
            position=whole(rows, "position") if "position" in rows else np.array(0),
            source=codes(rows, "source", SOURCES) if "source" in rows else np.array(POPULAR),
            boredom=self._boredom.penalty(user, self._catalogue.videos["category"][video], time),
        )
        return rows.with_columns(**viewing.means())

    def requests(self) -> pl.DataFrame:
        request, user, _ = self._requests.to_numpy().T[:, :, None]
        video, source = self._retrieval.draw(request, user, np.arange(self._candidates))
        return self._requests[np.arange(len(request)).repeat(self._candidates)].with_columns(
            video_id=video.ravel(),
            source=named(SOURCES, source.ravel()),
            duration_ms=self._catalogue.videos["duration_ms"][video.ravel()],
        )

    def logging_policy(self) -> pl.DataFrame:
        request, user, _ = self._requests.to_numpy().T
        video, chance = self._retrieval.rank(request, user, top=self.top, shuffled=self._shuffled)
        return pl.DataFrame(
            {
                "request_id": request.repeat(self.top),
                "video_id": video.ravel(),
                "position": np.tile(np.arange(self.top), len(request)),
                "propensity": chance.ravel(),
            }
        )

    def respond(self, ranked: pl.DataFrame, /) -> pl.DataFrame:
        """Show each `request_id` its `video_id`s, and return one impression for each row.

        The order is `position` (from 0) if there is one, else that of the rows. A `propensity`
        is passed on to the log, and other columns are ignored.
        """
        row = self._find_requests(ranked)
        log = self._requests[row]
        request, user = log["request_id"].to_numpy(), log["user_id"].to_numpy()
        video = whole(ranked, "video_id", below=len(self._retrieval.hand_of))
        hand = self._retrieval.hand_of[video]
        drawn, source = self._retrieval.draw(request, user, hand)
        why = "is no candidate of its request. Choose from requests()."
        refuse(ranked, "video_id", drawn != video, why)
        key = request * self._candidates + hand
        refuse(ranked, "video_id", repeated(key), "is twice in its request. Keep one.")
        if "position" in ranked:
            position = whole(ranked, "position", below=self._candidates)
            taken = repeated(row * self._candidates + position)
            refuse(ranked, "position", taken, "is twice in its request. Give each video its own.")
        else:
            position = log.select(pl.int_range(pl.len()).over("request_id")).to_series().to_numpy()

        videos = self._catalogue.videos
        category = videos["category"][video]
        viewing = Viewing(
            self._catalogue,
            user=user,
            video=video,
            position=position,
            source=source,
            boredom=self._boredom.penalty(user, category),
        )
        outcomes = viewing.sample(self._chance, key)
        self._boredom.add(user, category, viewing.notices)
        self._clicks.add(video, outcomes["is_click"])
        regret = 0.5 * outcomes["is_click"] * viewing.bait.clip(min=0)
        felt = {
            "user_id": user,
            "category": category,
            "attention": viewing.notices,
            "enjoyment": viewing.notices * (np.tanh(viewing.preference) - regret),
            "misses": viewing.notices * (viewing.preference < BAD_MISS),
        }
        self._record(row, pl.DataFrame(felt))

        played = np.zeros((len(self._requests), position.max(initial=0) + 1), np.int64)
        played[row, position] = outcomes["play_time_ms"]
        waited = played.cumsum(axis=1)[row, position] - outcomes["play_time_ms"]
        return log.with_columns(
            time_ms=(log["time_ms"].to_numpy() + waited).clip(max=midnight(self.day + 1) - 1),
            video_id=video,
            source=named(SOURCES, source),
            duration_ms=videos["duration_ms"][video],
            position=position,
            **outcomes,
        ).hstack(ranked.select(pl.col("^propensity$")).get_columns())

    def _grow(self, new_users: int) -> None:
        self._catalogue.add_viewers(new_users, self.day)
        self._catalogue.add_videos(self._new_items if self.day else self._first_items, self.day)
        self._boredom.begin_day(len(self._audience))
        self._clicks.begin_day(len(self._catalogue.videos["category"]))
        self._retrieval = Retrieval(
            self._catalogue, self._chance, self._clicks, day=self.day, hands=self._candidates
        )

    def _experience(self, felt: pl.DataFrame) -> pl.DataFrame:
        enjoyment = pl.sum("enjoyment") / pl.sum("attention")
        monotony = (pl.max("len") / pl.sum("len") - 0.5).clip(lower_bound=0)
        patience = pl.lit(1 - self._leave_after_miss).pow(pl.sum("misses"))
        return (
            felt.group_by("user_id", "category", maintain_order=True)
            .agg(pl.sum("enjoyment", "attention", "misses"), pl.len())
            .group_by("user_id")
            .agg(experience=enjoyment - 0.5 * monotony - 0.4, patience=patience)
        )
