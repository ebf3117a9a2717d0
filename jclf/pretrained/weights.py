"""Which weights the pretrained network has, and where they come from."""

import hashlib
import os
from pathlib import Path

import numpy as np

from jclf.errors import InputError
from jclf.readers.files import read_bytes

WEIGHTS = {
    "name": "facebook/dinov2-small",
    "revision": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "sha256": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
}
FILE = "model.safetensors"
FOLDER_VARIABLE = "JCLF_WEIGHTS_DIR"
HOW_TO_GET = (
    f"Run it again with a connection. Or get {FILE} (88 MB) of {WEIGHTS['name']} from Hugging Face some other way, and "
    f"name its folder in --weights or {FOLDER_VARIABLE}."
)


class NoConnectionError(InputError):
    """The weights are not on this machine, and cannot be downloaded."""


def read_weights() -> dict[str, np.ndarray]:
    from safetensors.numpy import load

    folder = os.environ.get(FOLDER_VARIABLE)
    path = Path(folder, FILE).expanduser() if folder else _downloaded()
    path = path.parent if path.parent.is_file() else path  # The file itself was named.
    if not path.is_file():
        raise InputError(f"There is no {path}. Put that file of {WEIGHTS['name']} there, or name another folder.")
    content = read_bytes(path)
    if hashlib.sha256(content).hexdigest() != WEIGHTS["sha256"]:
        raise InputError(
            f"{path} is damaged, or is not the weights of {WEIGHTS['name']}: its checksum is wrong. "
            + ("Copy it again." if folder else f"Delete {path.resolve()}, and it will be downloaded again.")
        )
    return load(content)


def _downloaded() -> Path:
    """The hub's client keeps a cache of its own, and asks nothing of the network once the file is there."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(WEIGHTS["name"], FILE, revision=WEIGHTS["revision"]))
    except Exception as error:  # Its errors have no common class, and differ between versions.
        reason = f"The weights of {WEIGHTS['name']} could not be downloaded ({type(error).__name__})."
        raise NoConnectionError(f"{reason} {HOW_TO_GET}") from error
