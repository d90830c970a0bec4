"""Fills each `<!-- results: NAME -->` block of the docs from results/NAME.json, so that no table is typed."""

import json
import re

from experiments.harness import HERE, RESULTS, markdown

_BLOCK = re.compile(r"(<!-- results: ([\w/-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rendered(page: str) -> str:
    def fill(block: re.Match[str]) -> str:
        return block[1] + markdown(json.loads((RESULTS / f"{block[2]}.json").read_text())["rows"]) + block[3]

    return _BLOCK.sub(fill, page)


if __name__ == "__main__":
    for path in (HERE.parent / "docs").glob("*.md"):
        path.write_text(rendered(path.read_text("utf-8")), "utf-8")
