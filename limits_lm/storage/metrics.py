"""A run's metrics.jsonl."""

import contextlib
import json
from pathlib import Path
from typing import Any

METRICS_FILE = "metrics.jsonl"


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Without a line that a kill or a full disk tore."""
    rows = []
    if (run / METRICS_FILE).exists():
        for line in (run / METRICS_FILE).read_bytes().splitlines():
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
    return rows
