"""A paragraph of prose becomes sentences. The boundaries come from sentencex, which knows about 300 languages."""

import re

import sentencex

from limits_lm.text.moses import abbreviations

# sentencex never splits inside quotation marks, brackets or the items of a list, which makes one sentence of a
# whole speech. So it is shown the paragraph with spaces in place of those marks.
_ENCLOSING = re.compile(r"""["“”„‟«»‹›「」『』《》()\[\]{}<>（）`_*‛•‣⁃⁌⁍∙·■-➿]|['‘’‚](?:(?<!\w.)|(?!\w))""")
_CLOSING = re.compile(r"""(?:["”»›」』)\]）_*'’]|[“‘«‹](?=\s|$)|\s[»›](?=\s|$))*""")
_DIGIT_AFTER_STOP = re.compile(r"(?<=[。！？])\d")  # it would be taken for a decimal
_FIRST_LETTER = re.compile(r"\w")


def _ends_in_abbreviation(text: str, language: str) -> bool:
    """By the tokeniser's list, which knows some that sentencex does not. English `I.` is no initial."""
    word = text.rsplit(None, 1)[-1]
    return word.endswith(".") and word != "I." and abbreviations(language).get(word[:-1]) == ""


def split_sentences(paragraph: str, language: str) -> list[str]:
    """The sentences hold all of the paragraph's characters, in order."""
    plain = _ENCLOSING.sub(" ", paragraph)
    if not plain.isascii():
        plain = _DIGIT_AFTER_STOP.sub("一", plain)
    pieces = [stripped for piece in sentencex.segment(language, plain) if (stripped := piece.strip())]
    if len(pieces) < 2:
        return [paragraph]
    sentences, start, stop, capitalised = [], 0, 0, False
    for piece in pieces:
        letter = first[0] if (first := _FIRST_LETTER.search(piece)) else ""
        # A sentence that began with a capital goes on at a small letter: "Stay!" said she.
        goes_on = not letter or (capitalised and letter.islower())
        if not stop:
            capitalised = letter.isupper()
        elif not goes_on and not _ends_in_abbreviation(plain[max(0, stop - 20) : stop], language):
            end = closing.end() if (closing := _CLOSING.match(paragraph, stop)) else stop
            sentences.append(paragraph[start:end])
            start, capitalised = end, letter.isupper()
        stop = max(plain.find(piece, stop), stop) + len(piece)
    return [*sentences, paragraph[start:]]
