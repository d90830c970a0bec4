"""What a new encoder, core, head or objective is made of. `docs/parts.md` has a whole example."""

from limits_lm.nn.arithmetic import Matmul, log_sum_exp
from limits_lm.nn.cores.base import CoreSpec, Layer, recur
from limits_lm.nn.encoders.base import Encoder, EncoderSpec
from limits_lm.nn.heads.base import Head, HeadSpec
from limits_lm.nn.heads.objectives import Objective, Sampled, Words
from limits_lm.nn.heads.vectors import VectorsSpec, WordVectors
from limits_lm.nn.specs import Context, register
from limits_lm.nn.weights import Init, Linear, Lookup, Part, Table

__all__ = [
    "Context",
    "CoreSpec",
    "Encoder",
    "EncoderSpec",
    "Head",
    "HeadSpec",
    "Init",
    "Layer",
    "Linear",
    "Lookup",
    "Matmul",
    "Objective",
    "Part",
    "Sampled",
    "Table",
    "VectorsSpec",
    "WordVectors",
    "Words",
    "log_sum_exp",
    "recur",
    "register",
]
