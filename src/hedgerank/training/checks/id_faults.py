"""Two ways in which a feed spoils its ids that can be told by name."""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.keys import Keys, keys_of_values
from hedgerank.training.checks.id_sketch import IdSketch

_SEPARATORS = (",", ".", " ", "'")
_FEWEST_RESPELT = 3
_FEWEST_IDS = 10


def are_swapped(now: Mapping[str, IdSketch], earlier: Mapping[str, IdSketch]) -> bool:
    """Whether the users are clearly more like the earlier items, and the items like the users."""
    if len(earlier) < 2 or (fewest := min(len(each.keys) for each in now.values())) < _FEWEST_IDS:
        return False
    gains = [
        now[role].similarity(earlier[other]) - now[role].similarity(earlier[role])
        for role, other in (("user", "item"), ("item", "user"))
    ]
    # Sessions never return, so one gain may be 0. Users and items that are both numbered from 0
    # are somewhat alike by chance.
    return min(gains) >= 0 and sum(gains) > 0.05 + fewest**-0.5


def with_thousands_separator(ids: Keys, is_known: Callable[[Keys], Array]) -> str | None:
    """If known ids have gained a thousands separator, an example such as ``"1,051" for 1051``.

    Keys are hashes, so only ids of four digits are tried. Where most are longer, nearly all ids
    turn into strangers, and that is noticed by itself.
    """
    strangers = ids[~is_known(ids)]
    if len(strangers) < _FEWEST_RESPELT:
        return None
    for separator in _SEPARATORS:
        texts = _four_digits(separator)
        found = [texts[key] for key in strangers.tolist() if key in texts]
        plain = [text.replace(separator, "") for text in found]
        known = np.flatnonzero(is_known(keys_of_values(plain)))
        if len(known) >= _FEWEST_RESPELT:
            return f'"{found[known[0]]}" for {plain[known[0]]}'
    return None


@cache
def _four_digits(separator: str) -> dict[int, str]:
    """Numbers with a separator, by key. Whole thousands are left out, as "2.000" reads as 2."""
    texts = [f"{n // 1000}{separator}{n % 1000:03}" for n in range(1000, 10_000) if n % 1000]
    return dict(zip(keys_of_values(texts).tolist(), texts, strict=True))
