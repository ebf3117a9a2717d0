"""The CMU Face Images (Tom Mitchell; UCI Machine Learning Repository, doi:10.24432/C5JC79)."""

import hashlib
import io
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from jclf.data.dataset import Dataset
from jclf.data.wording import Note
from jclf.errors import InputError
from jclf.readers.builtin.downloads import fetch
from jclf.readers.files import open_zip, read_bytes, reading

URLS = (
    "https://archive.ics.uci.edu/ml/machine-learning-databases/faces-mld/faces.tar.gz",
    "https://archive.ics.uci.edu/static/public/124/cmu+face+images.zip",
)
# Copies of the archive are packed differently, so this is the checksum of the images, joined in path order.
CONTENT_SHA256 = "328ba6e782ab8c79a6443a371e94aaab214118873821e6d72d0f1783a15e039b"
HEIGHT, WIDTH = 60, 64


def faces(task: str) -> Dataset:
    """The 624 half-size photographs, labelled by subject, sunglasses, pose or expression."""
    photographs = _read_archive(fetch("cmu_faces/faces.tar.gz", URLS, None, _unwrap))
    # The pixels are a binary PGM's last bytes. Pillow would rescale them by each file's maximum.
    pixels = np.stack([np.frombuffer(raw[-HEIGHT * WIDTH :], np.uint8) for raw in photographs.values()])
    person, pose, expression, eyes, _ = np.array([Path(name).stem.split("_") for name in photographs]).T
    labels = {
        "subject": np.where(person == "an2i", "an2i", "other"),
        "sunglasses": eyes,
        "pose": pose,
        "expression": expression,
    }[task]
    data = Dataset(pixels.reshape(-1, HEIGHT, WIDTH), labels, groups=person, name=f"faces:{task}")
    if task == "subject":
        note = "People are held out whole, except an2i, who could not be recognised without being trained on."
        data = data.replace(recognised_group=sorted(set(person)).index("an2i"), notes=(Note("groups", note),))
    return data.replace(row_names=np.array(list(photographs)), schema=replace(data.schema, target=task))


def _read_archive(path: Path) -> dict[str, bytes]:
    """Each photograph's file, by person/name. The other two sizes show the same photographs."""
    found = {}
    with reading(path, "a tar archive"), tarfile.open(fileobj=io.BytesIO(read_bytes(path)), mode="r:") as tar:
        for member in tar:
            name = PurePosixPath(member.name)
            wanted = member.isfile() and name.name.endswith("_2.pgm") and not name.name.startswith(".")
            if wanted and member.size < 2 * HEIGHT * WIDTH and (stream := tar.extractfile(member)):
                found[f"{name.parent.name}/{name.name}"] = stream.read()
    photographs = dict(sorted(found.items()))
    if hashlib.sha256(b"".join(photographs.values())).hexdigest() != CONTENT_SHA256:
        raise InputError(
            f"{path} does not hold the CMU faces: its {len(photographs)} half-size images do not match "
            "the checksum of the set's 624. Delete it, so that it is downloaded again, or replace it."
        )
    return photographs


def _unwrap(download: Path) -> bytes:
    """The verified tar archive, which one of the addresses serves inside a zip."""
    if zipfile.is_zipfile(download):
        with reading(download, "a zip holding faces.tar.gz"), open_zip(download) as archive:
            inner = archive.read({Path(name).name: name for name in archive.namelist()}["faces.tar.gz"])
        download.write_bytes(inner)
    _read_archive(download)
    return download.read_bytes()
