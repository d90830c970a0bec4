"""A paragraph of prose becomes sentences. The boundaries come from sentencex, which knows about 300 languages."""

import re

import sentencex

# sentencex never splits inside quotation marks or brackets, which makes one sentence of a whole speech.
# So it is shown the paragraph with spaces in their place.
_ENCLOSING = re.compile(r"""["“”„‟«»‹›「」『』()\[\]（）_*]|['‘’‚](?:(?<!\w.)|(?!\w))""")
_CLOSING = re.compile(r"""(?:["”»›」』)\]）_*'’]|[“‘«‹](?=\s|$)|\s[»›](?=\s|$))*""")
_FIRST_LETTER = re.compile(r"\w")


def split_sentences(paragraph: str, language: str) -> list[str]:
    """The sentences hold all of the paragraph's characters, in order."""
    plain = _ENCLOSING.sub(" ", paragraph)
    pieces = [stripped for piece in sentencex.segment(language, plain) if (stripped := piece.strip())]
    if len(pieces) < 2:
        return [paragraph]
    sentences, start, stop, capitalised = [], 0, 0, False
    for piece in pieces:
        letter = first[0] if (first := _FIRST_LETTER.search(piece)) else ""
        # In text that has capitals, a small letter goes on with the sentence: "Stay!" said she.
        if stop and letter and not (capitalised and letter.islower()):
            end = closing.end() if (closing := _CLOSING.match(paragraph, stop)) else stop
            sentences.append(paragraph[start:end])
            start = end
        capitalised = capitalised or letter.isupper()
        stop = max(plain.find(piece, stop), stop) + len(piece)
    return [*sentences, paragraph[start:]]
