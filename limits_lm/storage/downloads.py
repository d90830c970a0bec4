"""Downloads that resume where they broke off."""

import hashlib
import http
import http.client
import logging
import shutil
import urllib.error
import urllib.request
from pathlib import Path

from limits_lm.errors import UserError
from limits_lm.storage.outputs import PathLike

log = logging.getLogger(__name__)


def _matches(path: Path, checksum: str | None) -> bool:
    if checksum is None:
        return True
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


def _fetch_rest(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(
        url, headers={"User-Agent": "limits-lm"} | ({"Range": f"bytes={have}-"} if have else {})
    )
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            with partial.open("ab" if response.status == http.HTTPStatus.PARTIAL_CONTENT else "wb") as file:
                shutil.copyfileobj(response, file)
            if response.length:
                raise ConnectionError(f"{response.length:,} bytes did not arrive")
    except urllib.error.HTTPError as error:
        with error:
            if error.code != http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # that means nothing is left
                raise


def download(url: str, path: PathLike, checksum: str | None = None) -> Path:
    """Fetches `url` unless `path` is there already. `checksum` is written as `sha256:HEX`."""
    path = Path(path)
    if path.exists():
        if not _matches(path, checksum):
            raise UserError(f"{path} is not the file at {url}, by its checksum; move it away to download that")
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.limits-lm-partial")
    log.info("downloading %s", url)
    try:
        _fetch_rest(url, partial)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {url}: {error}; the same command resumes") from error
    if not _matches(partial, checksum):
        partial.unlink()
        raise UserError(f"what {url} sent does not have the expected checksum")
    return partial.rename(path)
