"""The benchmark's tokenisation of prose: the rules of Moses, made so that a second pass changes nothing.

Each distinct word is split once and remembered. Two choices depend on the rest of the line, so a remembered
word holds a placeholder there: whether its full stop ends a sentence, and whether an apostrophe at its edge
is a quotation mark.
"""

import functools
import importlib.util
import runpy
import unicodedata
from pathlib import Path

import regex

from limits_lm.text.tokenising import ASCII_PUNCTUATION, UNKNOWN, UNSEGMENTED

_BEFORE_STOP, _BEFORE_STOP_OR_NUMBER, _BESIDE_QUOTE = "\0", "\1", "\2"
_WORDS_REMEMBERED, _LONGEST_REMEMBERED = 1 << 18, 64

# Control characters, the soft hyphen, the word joiner, and marks of writing direction.
_INVISIBLE = [*range(32), 0xAD, 0x61C, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, *range(0x2066, 0x206A)]
_LETTER = r"[\p{Alphabetic}\p{M}\u200c\u200d\u180e]"
_DIGIT = rf"(?:(?!{UNSEGMENTED})\d)"
_MARK = r"\u200d\p{Extended_Pictographic}|[\p{M}\u200c\u200d\p{Emoji_Modifier}\U000e0020-\U000e007f]"
# A flag, an unsegmented letter or a symbol, with its marks; a run of dots or hyphens; a comma outside a number.
_OWN_TOKEN = regex.compile(
    rf"(?:\p{{Regional_Indicator}}{{2}}|(?!\p{{M}}){UNSEGMENTED}|(?!{_LETTER})[^\d\s.',-])(?:{_MARK})*"
    rf"|\.{{2,}}|-{{2,}}|(?<!{_DIGIT}),|,(?!{_DIGIT})"
)
_OPENING_APOSTROPHE = regex.compile(rf"'(?={_LETTER})")
_CLOSING_APOSTROPHE = regex.compile(rf"(?<={_LETTER})'$")
_ENGLISH_ENDING = regex.compile(rf"(?<={_LETTER})(?='{_LETTER})|(?<={_DIGIT})(?='s)")
_ENGLISH_QUOTE = regex.compile(rf"'(?!{_LETTER})|(?<!{_LETTER}|{_DIGIT})'")
_ELISION = regex.compile(rf"(?<={_LETTER}')(?={_LETTER})")
_QUOTE_BESIDE_ELISION = regex.compile(rf"'(?!{_LETTER})|(?<!{_LETTER})'")
_CLITICS = {"'s", "'t", "'d", "'m", "'ll", "'re", "'ve"}
_STOP_INSIDE_SENTENCE = regex.compile(
    rf"[{_BEFORE_STOP}{_BEFORE_STOP_OR_NUMBER}](?=\. +\p{{Lowercase}})|{_BEFORE_STOP_OR_NUMBER}(?=\. +[0-9])"
)


@functools.cache
def abbreviations(language: str) -> dict[str, str]:
    """The placeholder before each one's full stop: none for `Mr`, and one for `No`, which needs a number."""
    # Only the lists of sacremoses are read. Importing the package would add half a second to every command.
    package = importlib.util.find_spec("sacremoses")
    assert package and package.origin
    lists = runpy.run_path(str(Path(package.origin).with_name("_data_nonbreaking_prefixes.py")))["NONBREAKING_PREFIXES"]
    lines = map(str.strip, lists.get(f"nonbreaking_prefix.{language}", lists["nonbreaking_prefix.en"]).splitlines())
    entries = [line.partition("#NUMERIC_ONLY#") for line in lines if line and not line.startswith("#")]
    always = {word.strip(): "" for word, numeric, _ in entries if not numeric}
    return always | {word.strip(): _BEFORE_STOP_OR_NUMBER for word, numeric, _ in entries if numeric}


class _SplitWords(dict[str, str]):
    """Maps a word to its tokens, with spaces and placeholders between them."""

    def __init__(self, language: str, kept_marks: str) -> None:
        self.language = language
        plain = {ord(mark): stand_in for mark, stand_in in ASCII_PUNCTUATION.items() if mark not in kept_marks}
        self.cleaning = plain | dict.fromkeys(_INVISIBLE, "") | {0x200B: " "}

    def __missing__(self, word: str) -> str:
        if (word.isalnum() and word.isascii()) or word == UNKNOWN:
            spaced = word
        else:
            spaced = " ".join(map(self._mark_stop, self._tokens(word)))
        if len(self) >= _WORDS_REMEMBERED:
            self.clear()
        if len(word) <= _LONGEST_REMEMBERED:
            self[word] = spaced
        return spaced

    def _tokens(self, word: str) -> list[str]:
        word = unicodedata.normalize("NFC", word.translate(self.cleaning))
        if "'" not in word:
            return _OWN_TOKEN.sub(_padded, word).split()
        if self.language == "en":
            if word.lower() in _CLITICS:
                return [word]
            if _OPENING_APOSTROPHE.match(word):  # as in the tokenised "O 'Brien", or else a quotation mark
                first, *rest = self._split_apostrophes(word[1:])
                return [f"'{_BESIDE_QUOTE}{first}", *rest]
        elif self.language in ("fr", "it") and _CLOSING_APOSTROPHE.search(word):
            *rest, last = self._split_apostrophes(word[:-1])
            return [*rest, f"{last}{_BESIDE_QUOTE}'"]
        return self._split_apostrophes(word)

    def _split_apostrophes(self, word: str) -> list[str]:
        spaced = _OWN_TOKEN.sub(_padded, word)
        if self.language == "en":
            return _ENGLISH_ENDING.sub(" ", _ENGLISH_QUOTE.sub(_padded, spaced)).split()
        if self.language in ("fr", "it"):
            return _ELISION.sub(" ", _QUOTE_BESIDE_ELISION.sub(_padded, spaced)).split()
        return spaced.replace("'", " ' ").split()

    def _mark_stop(self, token: str) -> str:
        if not token.endswith(".") or not token.strip("."):
            return token
        stem = token[:-1]
        if "." in stem and any(map(str.isalpha, stem)):  # U.S.
            return token
        return stem + abbreviations(self.language).get(stem.rpartition(_BESIDE_QUOTE)[2], _BEFORE_STOP) + "."


def _padded(match: regex.Match[str]) -> str:
    return f" {match[0]} "


_split_words = functools.lru_cache(maxsize=8)(_SplitWords)


def tokenise(text: str, language: str = "en", kept_marks: str = "") -> list[str]:
    """Splits one sentence of prose. Typographic punctuation becomes ASCII, except for `kept_marks`."""
    words = text.split()
    spaced = " ".join(map(_split_words(language, kept_marks).__getitem__, words))
    if f"{_BEFORE_STOP}. " in spaced or _BEFORE_STOP_OR_NUMBER in spaced:
        spaced = _STOP_INSIDE_SENTENCE.sub("", spaced).replace(_BEFORE_STOP_OR_NUMBER, " ")
    spaced = spaced.replace(_BEFORE_STOP, " ")
    if _BESIDE_QUOTE in spaced:
        if spaced.replace(_BESIDE_QUOTE, "").split() == words:
            return words  # nothing else needs splitting, so the line is already tokenised
        spaced = spaced.replace(_BESIDE_QUOTE, " ")
    return spaced.split()
