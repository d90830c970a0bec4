"""Fills the generated blocks of the docs, so that no table is typed.

`<!-- results: NAME -->` comes from results/NAME.json, and `<!-- reference: NAME -->` from the package itself.
"""

import json
import re

from experiments import reference
from experiments.harness import HERE, RESULTS, markdown

_BLOCK = re.compile(r"(<!-- (results|reference): ([\w/-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_REFERENCES = {"settings": reference.settings, "api": reference.api}


def rendered(page: str) -> str:
    def fill(block: re.Match[str]) -> str:
        opening, source, name, closing = block.groups()
        if source == "reference":
            return f"{opening}{_REFERENCES[name]()}{closing}"
        return f"{opening}{markdown(json.loads((RESULTS / f'{name}.json').read_text())['rows'])}{closing}"

    return _BLOCK.sub(fill, page)


if __name__ == "__main__":
    for path in (HERE.parent / "docs").glob("*.md"):
        path.write_text(rendered(path.read_text("utf-8")), "utf-8")
