"""`Segmenter`: text becomes sentences of words, in the way that a model's corpus did."""

import itertools
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from limits_lm.errors import UserError
from limits_lm.text import tokenising
from limits_lm.text.layout import find_wrapping, has_paragraph_lines
from limits_lm.text.moses import tokenise
from limits_lm.text.reading import BLOCK_BYTES, Lines
from limits_lm.text.sentences import split_sentences
from limits_lm.text.tokenising import COMMAS, END, START, STOPS, Sentences, clean, looks_like_prose
from limits_lm.text.vocabulary import SPECIALS, Vocabulary

# How a model's own text was split: by us, by someone else's tokeniser, or byte for byte as ARPA tools do.
Tokenisation = Literal["prose", "tokenised", "exact"]
Layout = Literal["sentence a line", "paragraph a line", "wrapped"]
ARPA_DATA = {"tokenisation": "exact"}

_SAMPLE_CHARACTERS = 100_000
_COMMON_WORDS = 2000
_ARPA_WORD = re.compile(r"[^ \t\n\r\v\f]+")
_LINE_END = re.compile("\r\n|\r|\n")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Passages:
    """Consecutive lines or paragraphs of one source, with what was decided about that source."""

    texts: list[str]
    prose: bool
    layout: Layout


class Segmenter:
    """Splits text into sentences and words. It is cheap to make, and can be sent to another process.

    `data` is what a model records of its corpus, and `vocabulary` is the model's. A model that was trained on
    prose tokenises every line. One that was trained on tokenised text, or does not say, tokenises just the lines
    that are plainly prose. `raw=True` tokenises every line, and `raw=False` takes the spaces as given.
    """

    def __init__(
        self,
        data: Mapping[str, Any] | None = None,
        vocabulary: Vocabulary | None = None,
        *,
        raw: bool | None = None,
        language: str | None = None,
    ) -> None:
        data = data or {}
        self.language: str = language or data.get("language", "en")
        if not re.fullmatch("[a-z]{2,3}", self.language):
            raise UserError(f"--language takes a code such as en, de or zh, not {self.language!r}")
        self._known = vocabulary.index if vocabulary else {}
        self._exact = data.get("tokenisation") == "exact"
        self.warns_of_prose = raw is None and self._exact
        if raw is None and data.get("tokenisation") == "prose":
            raw = True
        elif raw is None and (self._exact or (vocabulary and _keeps_punctuation_attached(vocabulary))):
            raw = False
        self.raw = raw
        self._kept_marks = _typographic_marks(self._known)

    def line(self, text: str) -> list[str]:
        """The words of one line. Sentence markers are dropped."""
        return self.lines(Lines([text], "the text"))[0]

    def lines(self, lines: Lines) -> Sentences:
        """One list of words for each line, whatever its neighbours are. A blank line has none."""
        self._check(lines)
        return self._words(lines.texts, self.raw)

    def document(self, text: str, source: str = "the text") -> Sentences:
        """The sentences of a document, which may have line breaks inside. None of them is empty."""
        lines = Lines(_LINE_END.split(text), source)
        self._check(lines)
        if self.raw is False or not looks_like_prose("\n".join(lines.texts)[:_SAMPLE_CHARACTERS]):
            return list(filter(None, self._words(lines.texts, self.raw)))
        wrapping = find_wrapping(lines.texts)
        paragraphs = wrapping.paragraphs(lines.texts) if wrapping else filter(None, lines.texts)
        return [words for paragraph in paragraphs for words in self.sentences(paragraph)]

    def running(self, blocks: Iterable[Lines]) -> Iterator[Sentences]:
        """The sentences of whole files, read as `prepare` reads them, in blocks. None of them is empty."""
        for passages in self.passages(blocks):
            if passages.layout == "sentence a line":
                yield list(filter(None, self._words(passages.texts, self.raw)))
            else:
                yield [words for paragraph in passages.texts for words in self.sentences(paragraph)]

    def sentences(self, paragraph: str) -> Sentences:
        """The sentences of one paragraph of prose. None of them is empty."""
        return list(filter(None, self._words(split_sentences(clean(paragraph), self.language), True)))

    def passages(self, blocks: Iterable[Lines]) -> Iterator[Passages]:
        """Decides from the start of each source whether it is prose and how it is laid out, and unwraps it."""
        for _, source in itertools.groupby(blocks, key=lambda lines: lines.source):
            sample, texts = _with_sample(self._checked(source))
            prose = self.raw is not False and looks_like_prose("\n".join(sample))
            layout: Layout = "sentence a line"
            if prose and (wrapping := find_wrapping(sample)):
                layout, texts = "wrapped", _in_blocks(wrapping.paragraphs(itertools.chain.from_iterable(texts)))
            elif prose and has_paragraph_lines(sample, self.language):
                layout = "paragraph a line"
            yield from (Passages(block, prose or bool(self.raw), layout) for block in texts)

    def _checked(self, blocks: Iterable[Lines]) -> Iterator[list[str]]:
        for lines in blocks:
            self._check(lines)
            yield lines.texts

    def _check(self, lines: Lines) -> None:
        tokenising.refuse_long_words(lines, by_character=self.raw is not False)
        if self.warns_of_prose:
            self.warns_of_prose = False
            if looks_like_prose("\n".join(lines.texts[:200])[:_SAMPLE_CHARACTERS]):
                log.warning("%s looks like prose, but an ARPA model takes the spaces as given; see --raw", lines.source)

    def _words(self, texts: list[str], raw: bool | None) -> Sentences:
        if raw:
            return [tokenise(clean(text), self.language, self._kept_marks) for text in texts]
        if raw is None:
            return list(map(self._tokenised_if_prose, texts))
        return list(map(self._exact_words, texts)) if self._exact else [clean(text).split() for text in texts]

    def _tokenised_if_prose(self, text: str) -> list[str]:
        words = clean(text).split()
        if not words or words[-1] == ".":
            return words
        evidence = {word for word in words if word not in self._known and tokenising.is_punctuated(word)}
        if words[-1].endswith(".") and self._is_stray(words[-1]):
            evidence.add(words[-1])
        if not evidence or len(evidence) <= (detached := tokenising.detached_marks(text)):
            return words
        (tokens,) = self._words([text], True)
        return tokens if len(evidence.difference(tokens)) > detached else words

    def _is_stray(self, word: str) -> bool:
        """A large vocabulary has strays such as `time.`. Unlike an abbreviation, each is rarer than its stem."""
        return "." in self._known and self._known.get(word[:-1], len(self._known)) < self._known.get(word, -1)

    def _exact_words(self, text: str) -> list[str]:
        """Only ASCII blanks end a word, and a listed spelling is never changed, so that scores agree with KenLM's."""
        words = text.split() if text.isprintable() else _ARPA_WORD.findall(text)
        if "<" in text:
            words = [word for word in map(self._exact_marker, words) if word not in (START, END)]
        if text.isascii():
            return words
        return [word if word in self._known else self._equivalent(word) for word in words]

    def _exact_marker(self, word: str) -> str:
        if word.lower() not in tokenising.MARKERS or (word in self._known and word not in SPECIALS):
            return word
        ordinary = tokenising.as_bytes_word(word.encode())
        return ordinary if ordinary in self._known else tokenising.canonical(word)

    def _equivalent(self, word: str) -> str:
        """The same word with its accents composed or decomposed, if the model has it so."""
        forms = unicodedata.normalize("NFC", word), unicodedata.normalize("NFD", word)
        return next(filter(self._known.__contains__, forms), word)


def _keeps_punctuation_attached(vocabulary: Vocabulary) -> bool:
    """Whether the model was trained on prose as if it were tokenised: `said,` is more common than a lone mark."""
    for word in vocabulary.words[:_COMMON_WORDS]:
        if word[-1] in COMMAS or word in STOPS:
            return len(word) > 1
    return False


def _typographic_marks(ids: Mapping[str, int]) -> str:
    """The quotation marks and dashes that the model has seen more often than their ASCII stand-ins."""
    return "".join(
        mark
        for mark, stand_in in tokenising.ASCII_PUNCTUATION.items()
        if ids.get(mark, len(ids)) < ids.get(stand_in.strip(), len(ids))
    )


def _with_sample(blocks: Iterator[list[str]]) -> tuple[list[str], Iterator[list[str]]]:
    """The first lines, however the input happens to arrive, and then all of the blocks."""
    read, sample, room = [], [], _SAMPLE_CHARACTERS
    for block in blocks:
        read.append(block)
        for text in block:
            sample.append(clean(text[:room]))
            if (room := room - len(text) - 1) <= 0:
                return sample, itertools.chain(read, blocks)
    return sample, iter(read)


def _in_blocks(paragraphs: Iterable[str]) -> Iterator[list[str]]:
    block, length = [], 0
    for paragraph in paragraphs:
        block.append(paragraph)
        if (length := length + len(paragraph)) > BLOCK_BYTES:
            yield block
            block, length = [], 0
    if block:
        yield block
