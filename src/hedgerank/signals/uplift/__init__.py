"""Does showing the item help at all?

The names here are plain functions on arrays, for uplift estimates from any library.
"""

from hedgerank.signals.uplift.assignment import check_assignment
from hedgerank.signals.uplift.baselines import Thresholds, average_reward, zero_threshold
from hedgerank.signals.uplift.certificate import Certificate, Verdict, certify
from hedgerank.signals.uplift.conformal import Conformal, coco
from hedgerank.signals.uplift.curves import Qini, gain_by_group, qini, uplift_by_decile
from hedgerank.signals.uplift.evidence import Evidence

__all__ = [
    "Certificate",
    "Conformal",
    "Evidence",
    "Qini",
    "Thresholds",
    "Verdict",
    "average_reward",
    "certify",
    "check_assignment",
    "coco",
    "gain_by_group",
    "qini",
    "uplift_by_decile",
    "zero_threshold",
]
