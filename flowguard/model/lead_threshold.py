"""The least score that can be a lead. Below it, a flow's exact score changes nothing that a scan finds."""

import math

from flowguard.model.calibration import Calibration

LEAD_MARGIN = 2.5  # log-odds below the normal threshold: about a twelfth of its odds


def lead_threshold(calibration: Calibration) -> float:
    """The same at every sensitivity, and never above the threshold of any."""
    thresholds = calibration.thresholds or {"normal": 0.5}
    normal = thresholds["normal"]
    lowered = normal / (normal + (1 - normal) * math.exp(LEAD_MARGIN))
    return min(lowered, *thresholds.values())
