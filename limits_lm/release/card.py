"""A bundle's model card, in the form that the Hugging Face Hub shows."""

import json
from collections.abc import Mapping
from typing import Any

from limits_lm.text.showing import printable


def _block(entries: dict[str, Any]) -> str:
    """An indented block, in which Markdown leaves users' names and words alone."""
    return "\n".join(
        printable(f"    {key} = {json.dumps(entry, ensure_ascii=False)}") for key, entry in entries.items()
    )


def model_card(description: Mapping[str, Any]) -> str:
    training = description.get("training", {})
    measured = description.get("measured")
    if not measured and training.get("valid_perplexity"):
        counts = description.get("data", {}).get("splits", {}).get("valid", {})
        measured = {"text": "the validation split, before export", "perplexity": training["valid_perplexity"], **counts}
    recipe = {key: description[key] for key in ("order", "ngrams", "weights", "members") if key in description}
    sections = {
        "Perplexity": measured or "Not measured. `limits-lm export --text FILE` records it here.",
        "Data": description.get("data") or "Not recorded.",
        "Recipe": recipe | training | description.get("config", {}) or "Not recorded.",
    }
    body = "".join(
        f"\n## {title}\n\n{text if isinstance(text, str) else _block(text)}\n" for title, text in sections.items()
    )
    return f"""---
library_name: limits-lm
pipeline_tag: text-generation
---

# A word-level language model ({description["kind"]})

It has {description["parameters"]:,} parameters and a vocabulary of {description["vocab_size"]:,} words.
Its perplexity compares only with that of models with the same vocabulary, on the same text.
It reflects the text that it was trained on, biases included.

    limits-lm verify THIS_FOLDER
    limits-lm score THIS_FOLDER text.txt
{body}"""
