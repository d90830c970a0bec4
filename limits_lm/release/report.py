"""`report`: a comparison as one HTML page, with no scripts and nothing fetched from elsewhere."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np

from limits_lm.release.comparison import Comparison, Entry, compare
from limits_lm.storage.outputs import PathLike, new_file
from limits_lm.text.showing import printable
from limits_lm.text.sources import Sources
from limits_lm.text.tokenising import END

_SENTENCES_SHOWN, _WORDS_SHOWN, _DARKEST_BITS = 8, 80, 20
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Language models compared</title><style>{style}</style></head>
<body><h1>Language models compared</h1>
{body}
</body></html>
"""
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100%; margin-bottom: 1.5rem }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
.figures { overflow-x: auto }
.figures td + td, .figures th + th { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.shaded th { font-weight: normal; color: #555; width: 10rem; overflow-wrap: anywhere }
.shaded span { padding: 0 .15em; border-radius: 3px; overflow-wrap: anywhere }
.unknown { text-decoration: underline dotted }
img { max-width: 100% }
"""


Curves = Mapping[str, tuple[Iterable[float], Iterable[float]]]


def _as_text(text: str) -> str:
    return escape(printable(text))


def line_chart(lines: Curves, x_label: str, y_label: str) -> str:
    """Draws an SVG image with a line for each name in `lines`, through its x and y values."""
    import matplotlib
    from matplotlib.figure import Figure

    points = [(list(x), list(y)) for x, y in lines.values()]
    style: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "svg.hashsalt": "limits-lm"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|Matplotlib .* does not support"
        )  # the viewer draws the text
        figure, image = Figure(figsize=(8, 3.6), layout="constrained"), io.StringIO()
        axes = figure.subplots()
        drawn = [axes.plot(x, y, marker="." if len(x) < 50 else None)[0] for x, y in points]
        axes.set(xlabel=printable(x_label), ylabel=printable(y_label))
        axes.legend(drawn, list(map(printable, lines)))
        axes.grid(alpha=0.3)
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def _figure(lines: Curves, x_label: str, y_label: str) -> str:
    encoded = base64.b64encode(line_chart(lines, x_label, y_label).encode()).decode()
    return f'<img alt="{escape(y_label)} against {escape(x_label)}" src="data:image/svg+xml;base64,{encoded}">'


def _table(comparison: Comparison) -> str:
    def row(entry: Entry) -> str:
        summary, seconds = entry.summary, entry.summary["training_seconds"]
        cells = [
            _as_text(entry.name) + ("" if comparison.comparable(entry) else " *"),
            f"{summary['perplexity']:.1f}",
            "{:.1f} to {:.1f}".format(*summary["interval"]),
            *(f"{summary[key]:,}" for key in ("tokens", "oov", "vocab_size", "parameters")),
            "" if seconds is None else f"{seconds:,.0f} s",
        ]
        return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"

    titles = "model", "perplexity", "95% interval", "tokens", "unknown", "vocabulary", "parameters", "training"
    note = (
        ""
        if all(map(comparison.comparable, comparison.entries))
        else " * Another vocabulary: this perplexity is not comparable."
    )
    head = "".join(f"<th>{title}</th>" for title in titles)
    rows = "".join(map(row, comparison.entries))
    table = f'<div class="figures"><table><tr>{head}</tr>{rows}</table></div>'
    protocol = "The state is carried between sentences" if comparison.carry_state else "Each sentence is scored alone"
    return f"<h2>Perplexity</h2>{table}<p>{protocol}. Intervals resample the sentences.{note}</p>"


def _curves(comparison: Comparison) -> str:
    figures = ""
    for key, label in (
        ("valid_perplexity", "validation perplexity"),
        ("loss_nats", "training objective, nats"),
    ):
        logged = {entry.name: [row for row in entry.metrics if key in row] for entry in comparison.entries}
        lines = {
            name: ([row["tokens"] / 1e6 for row in rows], [row[key] for row in rows])
            for name, rows in logged.items()
            if rows
        }
        figures += _figure(lines, "millions of tokens", label) if lines else ""
    return figures and f"<h2>Learning curves</h2>{figures}"


def _gains(comparison: Comparison) -> str:
    lines = {name: (range(1, len(gains) + 1), gains) for name, gains in comparison.gains().items()}
    title = f"<h2>Gain over {_as_text(comparison.baseline.name)} by word frequency</h2>"
    return (
        title + _figure(lines, "equal buckets of tokens, from frequent words to rare", "nats a token") if lines else ""
    )


def _shaded(comparison: Comparison) -> str:
    def word(text: str, logprob: float, unknown: bool) -> str:
        bits = -logprob / math.log(2)
        shade = f"background:rgba(230,85,13,{0.8 * min(1, bits / _DARKEST_BITS):.2f})"
        return f'<span class="{"unknown" * unknown}" style="{shade}" title="{bits:.1f} bits">{_as_text(text)}</span>'

    tables, sentences = [], comparison.sentences[:_SENTENCES_SHOWN]
    for words, start in zip(sentences, np.cumsum([0] + [len(words) + 1 for words in sentences]), strict=False):
        tokens = [*words, END][:_WORDS_SHOWN]
        span = slice(start, start + len(tokens))
        rows = []
        for entry in comparison.entries:
            shaded = " ".join(map(word, tokens, entry.logprobs[span], entry.unknown[span].tolist(), strict=False))
            rows.append(f"<tr><th>{_as_text(entry.name)}</th><td dir=auto>{shaded}</td></tr>")
        tables.append(f'<table class="shaded">{"".join(rows)}</table>')
    key = "The text's first sentences. Darker words were less expected, and underlined ones are unknown."
    return f"<h2>Surprisal</h2><p>{key}</p>{''.join(tables)}"


def report(
    models: Iterable[PathLike],
    text: Sources,
    out: PathLike,
    *,
    carry_state: bool = False,
    raw: bool | None = None,
    encoding: str = "utf-8",
) -> Comparison:
    """Compares models on one text, and writes the result to the new HTML file `out`."""
    with new_file(out) as page:
        comparison = compare(models, text, carry_state=carry_state, raw=raw, encoding=encoding)
        body = "\n".join(section(comparison) for section in (_table, _curves, _gains, _shaded))
        page.write_bytes(_PAGE.format(style=_STYLE, body=body).encode())
    return comparison
