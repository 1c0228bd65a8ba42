"""The videos and viewers of the video platform: their attributes and their hidden traits."""

import numpy as np
import polars as pl

from hedgerank.simulation.audience import DAY_MS, midnight
from hedgerank.simulation.draws import Array, Chance, Traits, extended, zipf
from hedgerank.simulation.world import named

REGIONS = ("north", "south", "east", "west", "central", "islands")
AGE_BANDS = ("18-24", "25-34", "35-49", "50+")
DEVICES = ("android", "iphone", "tablet")
FORMATS = ("clip", "story", "feature")
CATEGORIES = (
    *("comedy", "music", "food", "sport", "games", "pets"),
    *("travel", "fashion", "news", "science", "crafts", "cars"),
)
STYLES = ("tips", "live", "review", "fails")
TAGS = tuple(f"{category}_{style}" for category in CATEGORIES for style in STYLES)
MEDIAN_LENGTH_MS = np.array([12_000, 30_000, 75_000])  # by format
LATENT = 4


class Inventory:
    """Everything that is fixed about a video or a viewer once it exists."""

    def __init__(self, chance: Chance, *, authors: int, personal_length_effect: float) -> None:
        rng = chance.generator("catalogue")
        self.viewers: Traits = {}
        self.videos: Traits = {}
        self._chance = chance
        self._personal_length_effect = personal_length_effect
        self._tag_quality = rng.normal(0, 0.2, len(TAGS))
        self._age_taste = rng.normal(0, 0.3, (len(AGE_BANDS), len(CATEGORIES)))
        self._region_click = rng.normal(0, 0.2, len(REGIONS))
        self._device_stay = rng.normal(0, 0.1, len(DEVICES))
        self._authors: Traits = {
            "origin": rng.choice(len(REGIONS), authors, p=zipf(len(REGIONS))),
            "category": rng.integers(len(CATEGORIES), size=authors),
            "quality": rng.normal(0, 0.4, authors),
            "bait": rng.normal(0, 0.5, authors),
            "latent": rng.standard_normal((authors, LATENT)),
        }

    def add_viewers(self, count: int, day: int) -> None:
        rng = self._chance.generator("viewers", day)
        region = rng.choice(len(REGIONS), count, p=zipf(len(REGIONS)))
        age_band = rng.integers(len(AGE_BANDS), size=count)
        device = rng.choice(len(DEVICES), count, p=zipf(len(DEVICES)))
        taste = self._age_taste[age_band] + rng.normal(0, 0.5, (count, len(CATEGORIES)))
        new = {
            "region": region,
            "age_band": age_band,
            "device": device,
            "category_taste": taste,
            "favourite": taste.argmax(axis=1),
            "format_taste": rng.normal(0, 0.2, (count, len(FORMATS))),
            "latent": rng.normal(0, 0.4 / np.sqrt(LATENT), (count, LATENT)),
            "click": rng.normal(0, 0.5, count) + self._region_click[region],
            "react": rng.normal(0, 0.8, count),
            "stay": rng.normal(0, 0.3, count) + self._device_stay[device],
            "length_exponent": 0.6 + self._personal_length_effect * rng.standard_normal(count),
        }
        self.viewers = extended(self.viewers, new)

    def add_videos(self, count: int, day: int) -> None:
        rng = self._chance.generator("videos", day)
        authors = len(self._authors["quality"])
        author_id = rng.choice(authors, count, p=zipf(authors))
        author = {name: values[author_id] for name, values in self._authors.items()}
        strays = rng.random(count) < 0.2
        category = np.where(strays, rng.integers(len(CATEGORIES), size=count), author["category"])
        styles = rng.random((count, len(STYLES))).argsort(axis=1)[:, :2]
        tags = category[:, None] * len(STYLES) + styles
        form = rng.choice(len(FORMATS), count, p=[0.5, 0.3, 0.2])
        length = MEDIAN_LENGTH_MS[form] * rng.lognormal(0, 0.5, count)
        at_home = author["origin"][:, None] == np.arange(len(REGIONS))
        age_ms = rng.integers(1, (60 if day == 0 else 1) * DAY_MS, count)
        new = {
            "author_id": author_id,
            "origin": author["origin"],
            "category": category,
            "tags": tags,
            "format": form,
            "duration_ms": length.clip(5_000, 300_000).astype(np.int64),
            "created_ms": midnight(day) - age_ms,
            "quality": author["quality"]
            + self._tag_quality[tags[:, 0]]
            + rng.normal(0, 0.5, count),
            "bait": author["bait"] + rng.normal(0, 0.5, count),
            "latent": (author["latent"] + rng.standard_normal((count, LATENT))) / np.sqrt(2),
            "regional": rng.normal(0, 0.25, at_home.shape) + 0.3 * at_home,
            "reach": rng.standard_normal(count),
        }
        self.videos = extended(self.videos, new)

    def preference(self, user: Array, video: Array) -> Array:
        """How much each user likes each video, whatever its length."""
        viewers, videos = self.viewers, self.videos
        latent = viewers["latent"].take(user, axis=0), videos["latent"].take(video, axis=0)
        return (
            videos["quality"][video]
            + viewers["category_taste"][user, videos["category"][video]]
            + viewers["format_taste"][user, videos["format"][video]]
            + np.einsum("ij,ij->i", *latent)
            + videos["regional"][video, viewers["region"][user]]
        )

    def viewer_table(self) -> pl.DataFrame:
        viewers = self.viewers
        return pl.DataFrame(
            {
                "user_id": np.arange(len(viewers["region"])),
                "region": named(REGIONS, viewers["region"]),
                "age_band": named(AGE_BANDS, viewers["age_band"]),
                "device": named(DEVICES, viewers["device"]),
            }
        )

    def video_table(self) -> pl.DataFrame:
        videos = self.videos
        return pl.DataFrame(
            {
                "video_id": np.arange(len(videos["author_id"])),
                "author_id": videos["author_id"],
                "category": named(CATEGORIES, videos["category"]),
                "format": named(FORMATS, videos["format"]),
                "tags": named(TAGS, videos["tags"].ravel()).reshape((-1, 2)).arr.to_list(),
                "origin": named(REGIONS, videos["origin"]),
                "duration_ms": videos["duration_ms"],
                "created_ms": videos["created_ms"],
            }
        )
