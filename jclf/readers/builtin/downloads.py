"""Where downloaded sets live, and how they get there."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from jclf.errors import InputError


def data_dir() -> Path:
    """JCLF_DATA_DIR, or else the user's cache folder."""
    if chosen := os.environ.get("JCLF_DATA_DIR"):
        return Path(chosen).expanduser()
    import pooch

    return Path(pooch.os_cache("jclf"))


def fetch(name: str, urls: Sequence[str], sha256: str | None, unwrap: Callable[[Path], bytes] | None = None) -> Path:
    """The file `name` of the data folder, downloaded from the first address that works if it is absent.

    A file with no fixed checksum is verified by `unwrap`, which returns the bytes to keep or raises.
    A download takes its place only once it is whole and verified.
    """
    path = data_dir() / name
    if path.is_file():
        return path
    import pooch

    failures = []
    for url in urls:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=path.parent) as scratch:
                downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)
                download = Path(pooch.retrieve(url, sha256, path.name, scratch, downloader=downloader))
                if unwrap:
                    download.write_bytes(unwrap(download))
                return download.replace(path)
        except OSError as error:
            failures.append(f"{url} ({error.strerror or type(error).__name__})")
        except ValueError:
            failures.append(f"{url} (what arrived does not match its checksum)")
    raise InputError(
        f"Could not download {'; nor '.join(failures)}. Get {path.name} some other way and put it at {path}, "
        f"or set JCLF_DATA_DIR to a folder that holds {name}."
    )
