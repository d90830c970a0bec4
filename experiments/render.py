"""Fills the generated blocks of the docs, so that no table is typed.

`<!-- results: NAME -->` comes from results/NAME.json, and `<!-- reference: NAME -->` from the package itself.
"""

import json
import re

from experiments import reference
from experiments.harness import HERE, RESULTS, markdown

_BLOCK = re.compile(r"(<!-- (results|reference): ([\w/-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_REFERENCES = {"settings": reference.settings, "api": reference.api}


def _table(name: str) -> str:
    """With where it was measured, since the tables of one page may come from several machines."""
    result = json.loads((RESULTS / f"{name}.json").read_text())
    measured = "\n*Measured on {hardware}, with JAX {jax}.*\n".format_map(result) if "hardware" in result else ""
    return markdown(result["rows"]) + measured


def rendered(page: str) -> str:
    def fill(block: re.Match[str]) -> str:
        opening, source, name, closing = block.groups()
        return opening + (_REFERENCES[name]() if source == "reference" else _table(name)) + closing

    return _BLOCK.sub(fill, page)


if __name__ == "__main__":
    for path in (HERE.parent / "docs").glob("*.md"):
        path.write_text(rendered(path.read_text("utf-8")), "utf-8")
