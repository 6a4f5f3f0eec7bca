"""What turns a model's logits into scores and verdicts. It is fitted after training and saved with it."""

import math
from dataclasses import dataclass, field

SENSITIVITIES = ("low", "normal", "high")


@dataclass(frozen=True)
class Calibration:
    # Class probabilities are softmax((logits + bias) / temperature).
    bias: list[float] = field(default_factory=list)
    temperature: float = 1.0
    # The score is sigmoid(slope * log-odds of any attack + intercept).
    slope: float = 1.0
    intercept: float = 0.0
    # The score above which a flow is flagged, by sensitivity. Without them the likeliest class wins.
    thresholds: dict[str, float] = field(default_factory=dict)
    # A flagged flow is `suspicious` unless one class has this share of the attack probability.
    clear_share: float = 0.0
    # By class: log-odds that it adds toward flagging a flow, though not toward naming it.
    emphasis: dict[str, float] = field(default_factory=dict)

    def check(self) -> None:
        if not self.temperature > 0:
            raise ValueError("its temperature is not positive")
        if any(
            map(
                math.isnan,
                [*self.bias, self.slope, self.intercept, *self.thresholds.values(), *self.emphasis.values()],
            )
        ):
            raise ValueError("its calibration holds NaN")  # which would flag nothing
        if self.thresholds and not self.thresholds.keys() >= set(SENSITIVITIES):
            raise ValueError(f"it needs a threshold for each of {', '.join(SENSITIVITIES)}")
