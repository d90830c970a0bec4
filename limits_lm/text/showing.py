"""Users' text, made safe to show on a terminal or a page."""

import re

# Control characters, marks that reorder the text around them, line separators, and what XML or UTF-8 cannot hold.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]")


def printable(text: str) -> str:
    r"""Writes each character that could act on its surroundings as an escape, such as `\x1b` or `\u202e`.

    The result is one line. Markup is not escaped, since each format has its own way to do that.
    """
    return _UNSAFE.sub(lambda unsafe: unsafe[0].encode("unicode_escape").decode(), text)
