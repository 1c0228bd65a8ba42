"""How an update is turned down."""

from hedgerank.core.errors import RefusedError


def refusal(cause: str) -> RefusedError:
    """The error for an update that would harm the model, and that `--force` can overrule."""
    return RefusedError(
        f"The update is refused, and the model is unchanged: {cause} If the change is real, use "
        "--force."
    )
