"""The place of the head in a model that came without one, as ELMo's released files do."""

from typing import Any, NoReturn

from limits_lm.errors import UserError
from limits_lm.nn.heads.base import Head, HeadSpec
from limits_lm.nn.specs import Context, register

_ONLY_EMBEDS = (
    "this model has no softmax, so it can only embed; "
    "to train one for it, use `limits-lm train --init-from MODEL --set head.kind=softmax`"
)


@register
class Absent(HeadSpec):
    """No head at all, as in an imported ELMo. The model embeds, and can neither score nor train until it has one."""

    kind = "none"

    def idle(self) -> dict[str, str]:
        return {"rate_scale": "a head"}

    def check_trainable(self) -> None:
        raise UserError(_ONLY_EMBEDS)

    def build(self, width: int, context: Context) -> Head:
        return NoHead()


class NoHead(Head):
    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise UserError(_ONLY_EMBEDS)

    plan = loss = scoring_tables = log_score = all_log_scores = _refuse
