"""The choices of precision. They are not in `config`, so that opening an n-gram model need not import pydantic."""

from typing import Literal

Precision = Literal["auto", "float32", "bfloat16", "fastest"]
