"""The line between users of low and of high activity."""

from hedgerank.config.sections import Activity
from hedgerank.core.arrays import Array


def is_highly_active(active_days: Array, days_covered: int, activity: Activity) -> Array:
    """Whether each user's activity is `high`.

    Args:
        active_days: The number of days in the window on which each user had a row.
        days_covered: How many days the data covers. If that is less than the window, the
            threshold shrinks in proportion.
        activity: The threshold and the window.
    """
    return active_days >= activity.days * min(days_covered, activity.window) / activity.window
