"""What the posterior rule found at its last refresh. It is saved with the model, for `inspect`."""

from msgspec import Struct

NOTABLE_EFFECT = 0.1  # relative to the reward; for a real one, to its standard deviation


class GroupFinding(Struct, kw_only=True):
    """What the rule does to the recent rows of one group, or of all."""

    slot: int
    rows: int
    share: float  # suppressed
    gain: float  # the posterior mean, per row
    relative_gain: float  # as a share of the reward if every row is shown
    measured: bool = True  # the rule may act on the group


class Pattern(Struct, kw_only=True):
    """A feature on which suppression depends, and the part of it that is suppressed most."""

    feature: str
    where: str | None  # which quarter of a number; None for a category
    share: float  # suppressed there
    explained: float  # the share of the variance of being suppressed


class PosteriorFindings(Struct, kw_only=True):
    """The evidence in the window, and what follows from it."""

    rows: int
    shown: int
    rewarded: int
    log_e_value: float
    has_effect: bool
    more_rows: float | None  # that would show one, if the effect is what it now seems
    enough_rows: float | None  # in all, to find a NOTABLE_EFFECT
    mean_uplift: float = 0.0
    overall: GroupFinding | None = None
    groups: list[GroupFinding] = []
    patterns: list[Pattern] = []
