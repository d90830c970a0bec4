"""Kernels that take an n-gram model from the bytes of a text to its scores, without making a Python string.

They split at ASCII blanks, which is all that `Segmenter` does to most tokenised text. Where it might do more, they
report a doubt, and the caller asks it.
"""

import re
import unicodedata
from typing import NamedTuple

import numpy as np

from limits_lm.inference.unknown_words import SpellingTables, spelling_logprob
from limits_lm.ngram.compiling import kernel
from limits_lm.ngram.search import NONE, Trie, advance_contexts, score_sentences
from limits_lm.ngram.words import Words, is_blank, look_up
from limits_lm.text.reading import Lines
from limits_lm.text.segmenting import Segmenter
from limits_lm.text.tokenising import END, MAX_WORD_CHARACTERS, UNKNOWN, UNSEGMENTED
from limits_lm.text.vocabulary import END_ID, START_ID, UNKNOWN_ID, Vocabulary

SEPARATOR = "\0"  # between the lines, or the words, of one call
# The doubts: none, that the line may be prose, and that cleaning may change it.
NO_DOUBT, MAY_BE_PROSE, MAY_CHANGE = range(3)
_FULL_STOP = ord(".")
_JOINING_LETTER = re.compile("[\u1100-\u11ff]")  # Hangul's letters compose into syllables


class Reader(NamedTuple):
    """All that the kernels need of a model."""

    trie: Trie
    order: int
    words: Words
    doubts: np.ndarray  # for each character below U+10000, the doubt that it raises in an unknown word
    spelling: SpellingTables
    spelled: bool


def plain_words(vocabulary: Vocabulary, as_given: Segmenter) -> Words:
    """The words that the segmenter leaves as they are, and the markers. The empty word closes a line."""
    odd = [word for word in vocabulary.words if not (word.isalnum() and word.isascii())]
    odd = [word for word in odd if len(word) <= MAX_WORD_CHARACTERS]
    split = as_given.lines(Lines(odd, "the vocabulary"))
    changed = {word for word, words in zip(odd, split, strict=True) if words != [word]}
    ids = {"": END_ID, END: END_ID, END.lower(): END_ID, UNKNOWN.lower(): UNKNOWN_ID}
    ids |= {word: id for id, word in enumerate(vocabulary.words) if word not in changed}
    return Words.of(list(map(str.encode, ids)), list(ids.values()))


def character_doubts(vocabulary: Vocabulary) -> np.ndarray:
    doubts, text = np.full(0x10000, MAY_CHANGE, np.uint8), " ".join(vocabulary.words)
    doubts[ord("!") : ord("~") + 1], doubts[ord("-")], doubts[ord("<")] = MAY_BE_PROSE, NO_DOUBT, MAY_CHANGE
    # An ARPA file may have a word only with its accents decomposed, and then the composed word stands for it.
    beyond_ascii = set(text) if not text.isascii() and unicodedata.is_normalized("NFC", text) else set()
    for letter in filter(str.isalnum, {*map(chr, range(128)), *beyond_ascii}):
        if ord(letter) < len(doubts) and not _JOINING_LETTER.match(letter):
            doubts[ord(letter)] = MAY_BE_PROSE if re.match(UNSEGMENTED, letter) else NO_DOUBT
    return doubts


@kernel
def _doubt(doubts: np.ndarray, text: bytes, start: int, end: int) -> int:
    """Of an unknown word."""
    doubt, place = MAY_CHANGE if end - start > MAX_WORD_CHARACTERS else NO_DOUBT, start
    while place < end:
        code = text[place] + 0
        size = 1 if code < 0x80 else 2 if code < 0xE0 else 3 if code < 0xF0 else 4  # as UTF-8 has it
        if size == 4:
            return MAY_CHANGE
        code &= 0x7F if size == 1 else 0x7F >> size
        for following in range(place + 1, place + size):
            code = code << 6 | text[following] & 0x3F
        doubt, place = max(doubt, doubts[code]), place + size
    return doubt


@kernel
def score_lines(reader: Reader, text: bytes, lines: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Each line of `text` ends with the separator. Returns the worst doubt last, or -1 for a wrong number of lines.

    Before it are: each token's log-probability, and whether it is unknown; each line's total; and each line's number
    of unknown tokens, first token, number of tokens and doubt.
    """
    spans, tokens, start = np.empty((2, len(text) + 1), np.int32), 0, 0
    for place in range(len(text)):
        if text[place] <= 32 and (text[place] == 0 or is_blank(text[place])):
            spans[0, tokens], spans[1, tokens] = start, place
            tokens += place > start
            if text[place] == 0:
                spans[0, tokens], spans[1, tokens] = place, place
                tokens += 1
            start = place + 1
    starts, ends, ids = spans[0], spans[1], np.empty(tokens, np.int32)
    look_up(reader.words, text, starts, ends, ids)
    block, totals, facts = np.empty((2, tokens)), np.zeros(lines), np.zeros((4, lines), np.int64)
    logprobs, unknown = block[0], block[1]
    for token in range(tokens):
        unknown[token] = ids[token] == NONE
        ids[token] = UNKNOWN_ID if ids[token] == NONE else ids[token]
    score_sentences(reader.trie, reader.order, ids, logprobs)

    line, first, doubt, worst = 0, 0, NO_DOUBT, NO_DOUBT
    for token in range(tokens):
        if line == lines:
            return block, totals, facts, -1
        if unknown[token]:
            doubt = max(doubt, _doubt(reader.doubts, text, starts[token], ends[token]))
            if reader.spelled:
                logprobs[token] += spelling_logprob(reader.spelling, text, starts[token], ends[token])
        unknown[token] = ids[token] == UNKNOWN_ID
        totals[line] += logprobs[token]
        facts[0, line] += ids[token] == UNKNOWN_ID
        if starts[token] < ends[token]:
            doubt = MAY_CHANGE if ids[token] == END_ID else doubt
            continue
        if doubt != MAY_CHANGE and token > first and text[ends[token - 1] - 1] == _FULL_STOP:
            doubt = NO_DOUBT if ends[token - 1] - starts[token - 1] == 1 else MAY_BE_PROSE
        facts[1, line], facts[2, line], facts[3, line] = first, token + 1 - first, doubt
        line, first, worst, doubt = line + 1, token + 1, max(worst, doubt), NO_DOUBT
    return block, totals, facts, worst


@kernel
def step_words(reader: Reader, owner: int, text: bytes, states: bytearray, results: np.ndarray) -> float:
    """Scores each word of `text` after its state, which is `owner` and then a context, and moves the state on.

    Returns the first result, or NaN if a word or a state is in doubt.
    """
    count, width, fields = len(results), max(1, reader.order - 1), np.frombuffer(states, np.int32)
    if len(fields) != count * (width + 1):
        return np.nan
    rows, spans, words, start = fields.reshape((count, width + 1)), np.empty((3, count), np.int32), 0, 0
    starts, ends, ids = spans[0], spans[1], spans[2]
    for place in range(len(text) + 1):
        if place == len(text) or text[place] == 0:
            if words == count or place == start or rows[words, 0] != owner:
                return np.nan
            starts[words], ends[words] = start, place
            words, start = words + 1, place + 1
    look_up(reader.words, text, starts, ends, ids)
    sums = np.zeros((2, count))
    for word in range(count):
        if ids[word] == NONE:
            if _doubt(reader.doubts, text, starts[word], ends[word]) == MAY_CHANGE:
                return np.nan
            ids[word] = UNKNOWN_ID
            if reader.spelled:
                sums[1, word] = spelling_logprob(reader.spelling, text, starts[word], ends[word])
    advance_contexts(reader.trie, rows[:, 1:], ids, sums[0])
    for word in range(count):
        results[word] = sums[0, word] + sums[1, word]
        for length in range(width if ids[word] == END_ID else 0):
            rows[word, length + 1] = NONE if length else START_ID
    return float(sums[0, 0] + sums[1, 0])
