"""What all ways of splitting a line into words share: the markers, the cleaning, and the signs of prose."""

import re
import unicodedata

from limits_lm.errors import UserError
from limits_lm.text.reading import Lines

END, START, UNKNOWN = "</S>", "<S>", "<UNK>"
MARKERS = {marker.lower(): marker for marker in (END, START, UNKNOWN)}
MAX_WORD_CHARACTERS = 100_000
Sentences = list[list[str]]

ASCII_PUNCTUATION = (
    dict.fromkeys("\u2018\u2019\u201a\u201b\u2032`\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2014\u2015", " -- ")
    | {"\u2026": "..."}
)
# Scripts that put no space between words: Thai and Lao, Myanmar, Khmer, kana and Han.
UNSEGMENTED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
# Beyond ASCII: those of Chinese and Japanese, Indic scripts, Arabic and Urdu, Armenian, Ethiopic, Myanmar and Khmer.
STOPS, COMMAS = ".。．।॥۔։።။។", ",，、،፣"

_MARKER = re.compile(r"</?s>|<unk>", re.IGNORECASE | re.ASCII)
_LETTER = r"[^\s!-@\[-`{-~]"  # combining marks too, which \w leaves out
_DETACHED = re.compile(rf"[{STOPS}{COMMAS}](?<!\S.)(?!\S)")
_ATTACHED = re.compile(
    rf"""[,;?!](?<={_LETTER}{{2}}.)(?![^\s"'”’»)])"""
    rf"""|\.(?<=[^\s.]{{2}}.)(?:["'”’»)]|[ \t]*$|(?<={_LETTER}{{4}}.) +[^\W\da-z])"""
    rf"|[{STOPS[1:]}{COMMAS[1:]}！？؟](?<={_LETTER}.)",
    re.MULTILINE,
)
_UNSEGMENTED_RUN = re.compile(f"{UNSEGMENTED}{{20}}")
_PUNCTUATED_WORD = re.compile(
    rf"""[^\W_][,;:?!.)"'”’»…]+$|^[("“‘«„¿¡$£€]+\w|\w['’—]\w|\d%|{_ATTACHED.pattern}|{_UNSEGMENTED_RUN.pattern}"""
)
_WORDS_A_MARK = 100  # prose has a mark every ten words or so; Penn Treebank's `corp.` ends a line far more rarely


def canonical(word: str) -> str:
    """A word as the vocabulary holds it."""
    return MARKERS.get(word.lower(), word) if word.startswith("<") else unicodedata.normalize("NFC", word)


def as_bytes_word(spelling: bytes) -> str:
    """Stands for a word of an ARPA file that is not UTF-8, or that is spelled like one of our markers.

    It has a character for each byte, and then a space, which no word of any text has.
    """
    return spelling.decode("latin-1") + " "


def word_bytes(word: str) -> bytes:
    """The spelling of a vocabulary's word in an ARPA file."""
    return word[:-1].encode("latin-1") if word.endswith(" ") else word.encode()


def clean(text: str) -> str:
    """Composes accents, drops sentence markers, and sets `<UNK>` apart."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))
    if "<" in text:
        text = _MARKER.sub(lambda marker: f" {UNKNOWN} " if marker[0].upper() == UNKNOWN else " ", text)
    return text


def refuse_long_words(lines: Lines, by_character: bool) -> None:
    """With `by_character`, each letter of a script without spaces counts as a word."""
    if max(map(len, lines.texts), default=0) <= MAX_WORD_CHARACTERS:
        return
    for index, text in enumerate(lines.texts):
        spaced = re.sub(UNSEGMENTED, " ", text) if by_character else text
        if re.search(rf"(?<!\S)\S{{{MAX_WORD_CHARACTERS + 1}}}", spaced):
            raise UserError(
                f"{lines.where(index)}: a word is longer than the limit of {MAX_WORD_CHARACTERS:,} characters"
            )


def detached_marks(text: str) -> int:
    """Counts the commas and full stops that stand alone, as in tokenised text."""
    return len(_DETACHED.findall(text))


def is_punctuated(word: str) -> bool:
    """Whether a word looks like one of prose, with punctuation that a tokeniser would split off."""
    return _PUNCTUATED_WORD.search(word) is not None


def looks_like_prose(text: str) -> bool:
    """Whether a text's punctuation is mostly attached to its words. Text without punctuation is not prose."""
    attached = len(_ATTACHED.findall(text)) + (0 if text.isascii() else len(_UNSEGMENTED_RUN.findall(text)))
    return attached * _WORDS_A_MARK > text.count(" ") and attached > detached_marks(text)
