"""The docs' `sh` and `python` blocks run in order, outside the checkout, against whatever is installed.

Blocks marked `bash` need a network, a cluster or hours, and do not run.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, toy_sentences

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    for seed, (name, count) in enumerate({"train": 300, "valid": 40, "test": 40, "new": 100}.items()):
        (tmp_path / f"{name}.txt").write_text("\n".join(toy_sentences(count, seed)), "utf-8")
    (tmp_path / "nbest.txt").write_text("utt-1 we the people\nutt-2 we thee people\n")
    (tmp_path / "pairs.jsonl").write_text(json.dumps({"sentence_good": "We are.", "sentence_bad": "We is."}))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"PATH": path})
        assert result.returncode == 0, code + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_tables_are_the_recorded_results(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    from render import rendered

    text = page.read_text("utf-8")
    assert [link for link in re.findall(r"\]\(([^)#:]+)[)#]", text) if not (page.parent / link).exists()] == []
    assert rendered(text) == text, "run experiments/render.py"
