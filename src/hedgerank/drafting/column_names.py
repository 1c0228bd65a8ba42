"""What a column's name says about its contents."""

import re

ID_SUFFIX = r"(_?(id|uuid|key|idx|index))?"
USER_ID_NAMES = [  # patterns for the whole name, best first
    rf"user{ID_SUFFIX}|uid",
    rf"(customer|member|visitor|viewer|account|client){ID_SUFFIX}",
]
ITEM_ID_NAMES = [
    rf"item{ID_SUFFIX}|iid",
    rf"(video|product|movie|film|article|post|content|track|song|photo|news|doc|document|ad"
    rf"|listing|book|game|sku|candidate){ID_SUFFIX}|asin|isbn",
]
_OUTCOME = re.compile(
    r"(un|dis|re)?(click|like|follow|comment|forward|share|hate|view|play|watch|stay|dwell|rating"
    r"|rated|star|spend|spent|revenue|gmv|purchase|buy|bought|order|cart|checkout|conversion"
    r"|convert|visit|enter|finish|complete|completion|skip|save|collect|favou?rite|download|install"
    r"|subscribe|listen|read|booking|booked|engage|engagement|report|hide|block|bounce|retained"
    r"|retention|tweet|reply|vote|paid|profit|label|target|reward|outcome|response|relevance|clk"
    r"|playtime|watchtime|playcount|scroll|y)(s|d|ed)?"
)
_UNWANTED = re.compile(r"hate|dislike|skip|report|hide|block|bounce|unfollow|unsubscribe|remove")
BEFORE = {"past", "prior", "prev", "previous", "hist", "history", "lag"}


def words_of(name: str) -> list[str]:
    """The words of a name, in lower case: ``playTime_ms`` has play, time and ms."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def name_matches(name: str, pattern: str) -> bool:
    """Whether the name, in snake case, fits the pattern. One with a digit cannot."""
    return not re.search(r"\d", name) and bool(re.fullmatch(pattern, "_".join(words_of(name))))


def names_an_outcome(words: list[str]) -> bool:
    """Whether these words name something that a user did about the row's own item."""
    return any(map(_OUTCOME.fullmatch, words)) and BEFORE.isdisjoint(words) and words[-1] != "id"


def names_the_unwanted(name: str) -> bool:
    """Whether it names an outcome of which there should be fewer, such as a skip."""
    return bool(_UNWANTED.search(name.lower()))
