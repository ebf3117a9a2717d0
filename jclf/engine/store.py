"""A sweep's output folder. The format is described in docs/formats.md."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jclf.data.archive import PARTIAL, npz_bytes, write_atomically
from jclf.data.dataset import Dataset
from jclf.engine import records
from jclf.engine.records import FORMAT, Run
from jclf.errors import InputError
from jclf.readers.files import read_npz

STORE = "jclf-store"
FILE_BYTES = 200_000_000


class Store:
    """An output folder, held by one process at a time and tied to one data set. Use it in a `with` block.

    Blocks may nest, so a command can hold the folder across several sweeps. `outputs` are files that will be
    written at the end: if one is in the way, that is better said before training.
    """

    def __init__(self, folder: str | os.PathLike[str], data: Dataset, outputs: Sequence[str] = ()) -> None:
        self.folder, self.home, self.outputs = Path(folder), Path(folder) / STORE, outputs
        self.manifest: dict[str, Any] = {
            "format": FORMAT,
            "data": {"name": data.name, "rows": len(data), "digest": data_digest(data)},
            "classes": data.classes.tolist(),
            "outputs": {},
        }
        self._lock = FileLock(self.home / "lock", timeout=0)

    def __enter__(self) -> "Store":
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file. Name a folder for the output.")
        if not self.home.exists():
            self._claim(*self.outputs)
        self.home.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"Another sweep is writing to {self.folder}. Wait, or use another folder.") from None
        try:
            self._adopt()
            self._claim(*self.outputs)
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _adopt(self) -> None:
        if (self.home / "manifest.json").exists() or any(self.home.glob("runs-*.npz")):
            saved = _read_manifest(self.folder)
            if saved["data"]["digest"] != self.manifest["data"]["digest"]:
                raise InputError(
                    f"{self.folder} holds results for other data ({saved['data']['name']}, "
                    f"{saved['data']['rows']:,} rows), or for the same file read differently. Use another folder."
                )
            self.manifest = saved | {"format": FORMAT}
            if saved["format"] < FORMAT:
                self._save_manifest()  # An older jclf would take the new runs for its own.
        else:
            self._save_manifest()
        for leftover in self.home.glob(f"*{PARTIAL}"):
            leftover.unlink()

    def runs(self) -> Iterator[Run]:
        """The saved runs that this jclf would train in the same way. Others stay on disk, for `read_runs`."""
        for path in sorted(self.home.glob("runs-*.npz")):
            with contextlib.suppress(InputError):  # the runs of a damaged file are simply trained again
                yield from (run for run in _read_runs(path) if run.trainer == records.trainer())

    def add(self, runs: Sequence[Run]) -> None:
        step = max(1, FILE_BYTES // runs[0].probabilities.nbytes)
        for part in (runs[start : start + step] for start in range(0, len(runs), step)):
            name = records.digest([run.key for run in part], records.trainer())
            write_atomically(self.home / f"runs-{name}.npz", npz_bytes(records.to_arrays(part)))

    def _claim(self, *names: str) -> None:
        """Refuse to go on if one of these output files exists and is not as jclf left it."""
        for name in names:
            path = self.folder / name
            ours = self.manifest["outputs"].get(name, [])
            if path.is_symlink() or (path.exists() and not (path.is_file() and _sha(path.read_bytes()) in ours)):
                raise InputError(f"{path} was not written by jclf, or was edited. Move it, or use another folder.")

    def publish(self, outputs: Mapping[str, bytes]) -> Path | None:
        """Put a set of output files in place. Returns the folder to which an earlier, different set was moved.

        All are written first, and the old ones leave before any new one comes. So after a crash or on a full disk,
        the files in the output folder may be too few, but they are never from two sweeps.
        """
        self._claim(*outputs)
        found = {
            name: self.folder / name for name in {**self.manifest["outputs"], **outputs} if name == Path(name).name
        }
        present = {name: path.read_bytes() for name, path in found.items() if path.is_file()}
        # Files of the last sweep that this one does not write, such as figures, leave too, unless they were edited.
        present = {
            name: content for name, content in present.items() if _sha(content) in self.manifest["outputs"][name]
        }
        if present == outputs:
            return None
        for name, content in outputs.items():
            write_atomically(self.home / f"{name}{PARTIAL}", content)
            # The manifest vouches for the old and the new content, so a crash from here on is harmless.
            self.manifest["outputs"][name] = [_sha(content), *([_sha(present[name])] if name in present else [])]
        self._save_manifest()

        earlier = None
        if present:
            earlier = next(path for n in count(1) if not (path := self.home / "replaced" / str(n)).exists())
            earlier.mkdir(parents=True)
            for name in present:
                (self.folder / name).replace(earlier / name)
        for name in outputs:
            (self.home / f"{name}{PARTIAL}").replace(self.folder / name)
        return earlier

    def _save_manifest(self) -> None:
        write_atomically(self.home / "manifest.json", json.dumps(self.manifest, indent=1).encode())


def saved_runs(folder: Path) -> Iterator[Run]:
    """Every run in an output folder, whichever jclf trained it."""
    _read_manifest(folder)
    for path in sorted((folder / STORE).glob("runs-*.npz")):
        yield from _read_runs(path)


def _read_runs(path: Path) -> list[Run]:
    arrays = read_npz(path)
    try:
        return records.from_arrays(arrays)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged. Run the sweep again to replace it.") from error


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / STORE / "manifest.json"
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest["format"] > FORMAT
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged, so {folder} cannot be read as a sweep.") from error
    if newer:
        raise InputError(f"{folder} has format {manifest['format']}, and this jclf reads {FORMAT}. Upgrade jclf.")
    return manifest


def data_digest(data: Dataset) -> str:
    columns = [[column.name, column.levels] for column in data.schema.columns]
    test = (None,) if data.test is None else (data.test.x, data.test.y)
    shape = data.schema.image_shape
    return records.digest(data.x, data.y, data.groups, data.weights, data.classes.tolist(), columns, shape, *test)


def _sha(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
