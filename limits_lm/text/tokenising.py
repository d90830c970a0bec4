"""Lines become words: the same cleaning for every command, and the benchmark's tokenisation for raw text."""

import functools
import logging
import re
import unicodedata
from collections.abc import Callable

from limits_lm.errors import UserError
from limits_lm.text.reading import Lines

END, START, UNKNOWN = "</S>", "<S>", "<UNK>"
MARKERS = {marker.lower(): marker for marker in (END, START, UNKNOWN)}
MAX_WORD_CHARACTERS = 100_000
Sentences = list[list[str]]

_MARKER = re.compile(r"(</?s>|<unk>)", re.IGNORECASE | re.ASCII)
_ASCII_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u2032`\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2014\u2015", " -- ")
    | {"\u2026": "..."}
)
# Scripts that put no space between words: Thai and Lao, Myanmar, Khmer, kana and Han.
_UNSEGMENTED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
# Moses is slow, and leaves plain words alone. Of those around other words, it reads only the next one's first letter.
_PUNCTUATED_WORDS = re.compile(r"(?<!\S)(?:[A-Za-z0-9À-ÖØ-öø-ÿА-я]*+\S+\s*)++")
_ATTACHED_PUNCTUATION = re.compile(rf"[^\W\d_]{{2}}[,;?!](?: |$)|[^\W\d_]{{4}}\.$|(?:{_UNSEGMENTED}[、。，]?){{12}}")

log = logging.getLogger(__name__)


def canonical(word: str) -> str:
    """A word as the vocabulary holds it."""
    return MARKERS.get(word.lower(), word) if word.startswith("<") else unicodedata.normalize("NFC", word)


@functools.cache
def _moses(language: str) -> Callable[[str], list[str]]:
    from sacremoses import MosesTokenizer

    if not re.fullmatch("[a-z]{2,3}", language):
        raise UserError(f"--language takes a code such as en, de or zh, not {language!r}")
    tokenizer = MosesTokenizer(language)
    by_character = re.compile(_UNSEGMENTED)

    @functools.lru_cache(maxsize=1 << 17)
    def spaced(run: str, before: str, after: str) -> str:
        tokens = tokenizer.tokenize(f"{before} {run} {after}", escape=False)
        return " ".join(tokens[len(before) : len(tokens) - len(after)]) + " "

    def replace(run: re.Match[str]) -> str:
        following = run.string[run.end() : run.end() + 1]
        after = following and ("a" if following.islower() else "0" if following.isdigit() else "A")
        return (spaced if len(run[0]) < 64 else spaced.__wrapped__)(run[0], "a" if run.start() else "", after)

    def tokenise(text: str) -> list[str]:
        if not text.isascii():
            text = by_character.sub(r" \g<0> ", text)
        return _PUNCTUATED_WORDS.sub(replace, text.translate(_ASCII_PUNCTUATION).strip()).split()

    return tokenise


class Tokeniser:
    """Splits on white space, or with `raw` as the benchmark does. It warns once if `raw` seems to be missing."""

    def __init__(self, raw: bool = False, language: str = "en") -> None:
        self._split = _moses(language) if raw else str.split
        self._raw = raw
        self._unchecked = not raw

    def __call__(self, lines: Lines) -> Sentences:
        """One list of words for each line; a blank line has none. Sentence markers are dropped."""
        if self._unchecked:
            self._unchecked = False
            _point_to_raw(lines)
        sentences = []
        for index, text in enumerate(lines.texts):
            if not text.isascii():
                text = unicodedata.normalize("NFC", text).replace("\ufeff", "")
            if len(text) > MAX_WORD_CHARACTERS:
                self._refuse_long_words(text, lines.where(index))
            sentences.append(self._split_around_markers(text) if "<" in text else self._split(text))
        return sentences

    def _refuse_long_words(self, text: str, where: str) -> None:
        spaced = re.sub(_UNSEGMENTED, " ", text) if self._raw else text
        if re.search(rf"(?<!\S)\S{{{MAX_WORD_CHARACTERS + 1}}}", spaced):
            raise UserError(f"{where}: a word is longer than the limit of {MAX_WORD_CHARACTERS:,} characters")

    def _split_around_markers(self, text: str) -> list[str]:
        words = []
        for position, piece in enumerate(_MARKER.split(text)):
            if position % 2 == 0:
                words += self._split(piece)
            elif canonical(piece) == UNKNOWN:
                words.append(UNKNOWN)
        return words


def _point_to_raw(lines: Lines) -> None:
    sample = [text[:2000].rstrip() for text in lines.texts[:200] if text.strip()]
    if 2 * sum(bool(_ATTACHED_PUNCTUATION.search(text)) for text in sample) > len(sample):
        log.warning("%s does not look tokenised; --raw tokenises it", lines.source)
