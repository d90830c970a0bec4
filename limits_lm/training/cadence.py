"""How often a run logs, saves and validates."""

from dataclasses import dataclass

from limits_lm.nn.model import Blueprint
from limits_lm.training.budget import Budget

_FEWEST_STEPS, _MOST_STEPS = 100, 20_000
_VALIDATION_SHARE_OF_MINUTES = 0.03


@dataclass(frozen=True)
class Cadence:
    log: int
    save: int | None  # by the clock if None
    validate: int


def steps_between_validations(
    blueprint: Blueprint, budget: Budget, streams: int, steps_an_epoch: int, valid_tokens: int
) -> int:
    """An epoch. A budget in minutes also pays for validating, so there it is as many epochs as make that cheap.

    The costs are counted and not timed, so that all hosts agree on them.
    """
    an_epoch = min(max(steps_an_epoch, _FEWEST_STEPS), _MOST_STEPS)
    if budget.unit != "minutes":
        return an_epoch
    batches = an_epoch * streams / blueprint.config.train.batch
    training = batches * blueprint.training_cost().multiplications
    validating = valid_tokens * blueprint.network.head.normaliser_multiplications()
    return an_epoch * max(1, round(validating / (_VALIDATION_SHARE_OF_MINUTES * training or 1)))
