"""The config of the server."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from hedgerank.core.schema import Names, Table
from hedgerank.policy.policy import Policy

Share = Annotated[float, Field(ge=0, le=1)]


class Arm(Table):
    """`[serving.arms.NAME]`: a share of the users, and their policy if it is not the usual one."""

    share: PositiveFloat = 1.0
    policy: Policy | None = None


class Serving(Table):
    """`[serving]`: experiments, what is logged, and the limits on a request."""

    arms: dict[Annotated[str, Field(min_length=1)], Arm] = Field(default_factory=dict)
    salt: str = ""  # another one deals the users out afresh
    flip: float = Field(default=0.05, ge=0, le=0.5)  # the chance that a suppression is reversed
    shuffle: Share = 0.0  # of requests, which are ordered at random
    sample: Share = 0.1  # of all candidates, which are logged even if they are not returned
    also_log: Names = Field(default_factory=list)  # fields of a request that are no features
    wait_minutes: float = Field(default=60.0, gt=0, le=30 * 24 * 60)  # before a request is learned
    late_days: float = Field(default=7.0, ge=0, le=90)  # for which later feedback corrects it
    keep_days: PositiveFloat | None = None  # after which learned hours of the log are removed
    stream_minutes: float = Field(default=60.0, ge=1, le=7 * 24 * 60)  # that Redis keeps records
    max_body_bytes: PositiveInt = 8 << 20
    max_candidates: PositiveInt = 10_000
    max_text: PositiveInt = 10_000  # characters in one value

    @model_validator(mode="after")
    def _shares_cover_everyone(self) -> Self:
        if len({"share" in arm.model_fields_set for arm in self.arms.values()}) > 1:
            raise ValueError("give every arm a `share`, or none for an even split.")
        if 0 < (total := sum(arm.share for arm in self.arms.values())) < 0.98:
            raise ValueError(
                f"the arms divide all users, but their shares add up to {total:g}. Add an arm for "
                "the rest; with no policy of its own, it uses [policy]."
            )
        return self
