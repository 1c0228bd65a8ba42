"""What a user does with a video: one set of rules gives both the samples and their exact means."""

import numpy as np

from hedgerank.simulation.catalogue import Inventory
from hedgerank.simulation.draws import Array, Chance, sigmoid

SKIP_SECONDS = 3
LOOPS = 3
FORMAT_CLICK = np.array([0.2, 0, -0.2])
FORMAT_STAY = np.array([-0.1, 0, 0.1])
SOURCE_CLICK = np.array([0, 0.2, -0.1])


class Viewing:
    """The chances of a batch of impressions. Times are in seconds."""

    def __init__(
        self,
        catalogue: Inventory,
        *,
        user: Array,
        video: Array,
        position: Array,
        source: Array,
        boredom: Array,
    ) -> None:
        viewers, videos = catalogue.viewers, catalogue.videos
        form, react, stay = videos["format"][video], viewers["react"][user], viewers["stay"][user]
        self.preference = liking = catalogue.preference(user, video) - boredom
        self.bait = bait = videos["bait"][video]
        self.length = videos["duration_ms"][video] / 1000
        self.notices = 1 / (1 + 0.08 * position)

        # Given that the video was noticed:
        context = viewers["click"][user] + FORMAT_CLICK[form] + SOURCE_CLICK[source]
        self.clicks = sigmoid(-1.3 + 0.8 * liking + 0.6 * bait + context)
        self.stays = 1 - sigmoid(-0.5 - 0.7 * liking + 0.3 * bait - stay)

        # Given that the user stayed:
        self.likes = sigmoid(-3.2 + 0.9 * liking - 0.5 * bait + react)
        self.shares = sigmoid(-4.6 + 0.8 * liking - 0.3 * bait + react)
        stretch = viewers["length_exponent"][user] * np.log(self.length / 20)
        mean = 10 * np.exp(stretch + 0.4 * liking - 0.3 * bait + stay + FORMAT_STAY[form])
        self.scale = 2 * mean  # of a Lomax time with shape 3: P(T > t) = (1 + t / scale)^-3

    def means(self) -> dict[str, Array]:
        watches = self.notices * self.stays
        to_end, to_last_loop = self.length - SKIP_SECONDS, LOOPS * self.length - SKIP_SECONDS
        further = self.scale / 2 * (1 - (1 + to_last_loop / self.scale) ** -2)
        return {
            "true_click": self.notices * self.clicks,
            "true_like": watches * self.likes,
            "true_share": watches * self.shares,
            "true_skip": 1 - watches,
            "true_finish": watches * (1 + to_end / self.scale) ** -3,
            "true_watch": watches * (SKIP_SECONDS + further) + (1 - watches) * SKIP_SECONDS / 2,
            "true_preference": self.preference,
            "true_bait": self.bait,
        }

    def sample(self, chance: Chance, key: Array) -> dict[str, Array]:
        noticed = chance.uniform("notice", key) < self.notices
        stayed = noticed & (chance.uniform("stay", key) < self.stays)
        patience = chance.uniform("play", key)
        watched = SKIP_SECONDS + self.scale * (1 / np.cbrt(1 - patience) - 1)
        played = np.where(stayed, np.minimum(watched, LOOPS * self.length), SKIP_SECONDS * patience)
        outcomes = {
            "is_click": noticed & (chance.uniform("click", key) < self.clicks),
            "is_like": stayed & (chance.uniform("like", key) < self.likes),
            "is_share": stayed & (chance.uniform("share", key) < self.shares),
            "is_skip": ~stayed,
            "play_time_ms": 1000 * played,
        }
        return {name: values.astype(np.int64) for name, values in outcomes.items()}
