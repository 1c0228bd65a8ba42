"""What a column's name says about its contents."""

import re

ID_SUFFIX = r"(_?(id|uuid|key|idx|index))?"
USER_ID_NAMES = [  # patterns for the whole name, best first
    rf"user{ID_SUFFIX}|uid",
    rf"(customer|member|visitor|viewer|account|client){ID_SUFFIX}",
]


def words_of(name: str) -> list[str]:
    """The words of a name, in lower case: ``playTime_ms`` has play, time and ms."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def name_matches(name: str, pattern: str) -> bool:
    """Whether the name, in snake case, fits the pattern. One with a digit cannot."""
    return not re.search(r"\d", name) and bool(re.fullmatch(pattern, "_".join(words_of(name))))
