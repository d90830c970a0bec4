"""How long a run lasts, and the learning-rate schedule that follows it."""

import math
from dataclasses import dataclass

from limits_lm.config import TrainConfig
from limits_lm.errors import UserError

_WARM_UP_STEPS = 20


@dataclass(frozen=True)
class Budget:
    """The whole run's, resumptions included."""

    unit: str  # steps, epochs or minutes
    amount: float

    @classmethod
    def of(cls, **amounts: float | None) -> Budget | None:
        given = [cls(unit, amount) for unit, amount in amounts.items() if amount is not None]
        if len(given) > 1:
            raise UserError("give only one of --steps, --epochs and --minutes")
        if given and not 0 < given[0].amount < math.inf:
            raise UserError(f"--{given[0].unit} must be above 0, not {given[0].amount}")
        return given[0] if given else None

    def __str__(self) -> str:
        return f"{self.amount:g} {self.unit}"

    def spent(self, step: int, seconds: float, steps_an_epoch: int) -> float:
        """The fraction used; 1 or more when the run is over."""
        if self.unit == "minutes":
            return seconds / (60 * self.amount) if step else 0.0
        return step / max(1, round(self.amount * (steps_an_epoch if self.unit == "epochs" else 1)))


def rate_factor(train: TrainConfig, step: int, spent: float) -> float:
    if train.schedule == "constant":
        return 1.0
    return min(1.0, (step + 1) / _WARM_UP_STEPS, (1 - spent) / (1 - train.decay_start))
