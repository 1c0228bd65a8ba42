"""One result of the demo."""

from dataclasses import dataclass

from hedgerank.core.results import Headline, Section


@dataclass(frozen=True)
class Scene:
    """A figure for the report's opening, and the section behind it."""

    headline: Headline
    section: Section


def headline(label: str, value: str, against: str, *, gain: float) -> Headline:
    """A figure that is marked as better only if it is, which a `gain` above 0 says."""
    return Headline(
        label=label,
        value=value,
        against=against,
        outcome="better" if gain > 0 else "worse" if gain < 0 else "unclear",
    )
