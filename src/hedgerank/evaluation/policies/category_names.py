"""The names of categories, of which a model holds only hashes."""

from collections.abc import Sequence

import numpy as np

from hedgerank.config import Config
from hedgerank.core.keys import MISSING, Keys, keys_of
from hedgerank.io.sources import Source, open_sources


class CategoryNames:
    """Finds names in the user's files. A category that no file names goes by one of its items.

    Args:
        config: The model's config, whose table of items is read first.
        feature: The categorical or tag feature.
        sources: Further files in which to look.
        categories: The category of each of some candidates.
        items: The item of each of those candidates.
    """

    def __init__(
        self, config: Config, feature: str, sources: Sequence[Source], categories: Keys, items: Keys
    ) -> None:
        self._config, self._feature, self._sources = config, feature, sources
        keys, first = np.unique(categories, return_index=True)
        self._examples = dict(zip(keys.tolist(), items[first].tolist(), strict=True))

    def __call__(self, keys: Keys) -> list[str]:
        """The name of each category."""
        log, sources = self._config.log, self._sources
        if log.items and log.items.exists():
            sources = [*open_sources(log.items.path, log.items.read_options), *sources]
        tags = self._feature in self._config.features.tags
        named = _texts(sources, self._feature, set(keys.tolist()), tags=tags)
        named[int(MISSING)] = "(none)"
        items = {key: self._examples.get(key, 0) for key in keys.tolist() if key not in named}
        ids = _texts(sources, log.item or "", set(items.values()), tags=False)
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
