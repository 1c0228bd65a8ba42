"""The config of what a model remembers of past events, and of how soon it learns of them."""

from pydantic import Field

from hedgerank.core.schema import Table


class State(Table):
    """`[state]`: the posteriors for keys, and the memory of who has had which item."""

    posteriors: bool = True
    max_megabytes: int = Field(default=128, ge=1, le=65_536)  # for each of the two


class Live(Table):
    """`[live]`: an outcome counts soon after it is complete, not at the end of its period."""

    delay: float = Field(default=60.0, ge=0, le=86_400)  # in seconds
    after: str | None = None  # seconds from a row's time until its outcome is complete
