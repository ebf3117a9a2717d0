import gzip
import hashlib
import io
import json
import os
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm, uniform

from jclf.errors import InputError
from jclf.readers.builtin import faces, named, simulated
from jclf.readers.load import load

IMAGES = gzip.compress(bytes.fromhex("00000803 00000002 00000001 00000002 01020304"))
LABELS = gzip.compress(bytes.fromhex("00000801 00000002 0509"))
TINY_MNIST = {name: IMAGES if "images" in name else LABELS for name in named.MNIST_SHA256}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server in place of the real addresses, serving a tiny MNIST into an empty data folder."""
    state = SimpleNamespace(files=dict(TINY_MNIST), requests=[], withheld_bytes=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            if (content := state.files.get(self.path[1:])) is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) - state.withheld_bytes])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        address = f"http://127.0.0.1:{httpd.server_port}/"
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in TINY_MNIST.items()}
        monkeypatch.setenv("JCLF_DATA_DIR", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(named, "MNIST_URL", address)
        monkeypatch.setattr(named, "MNIST_SHA256", checksums)
        monkeypatch.setattr(faces, "URLS", (address + "faces.tar.gz", address + "faces.zip"))
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        httpd.shutdown()


@pytest.fixture
def faces_archive(real_data):
    return real_data("cmu_faces/faces.tar.gz").read_bytes()


def test_a_set_is_downloaded_once(server):
    for _ in range(2):
        data = load("mnist")
        assert (data.x.tolist(), data.classes.tolist()) == ([[1, 2], [3, 4]], [5, 9])
    assert len(server.requests) == 4


@pytest.mark.parametrize("fault", ["truncated", "corrupt", "absent"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, tmp_path, fault):
    name = "train-images-idx3-ubyte.gz"
    server.files[name] = {"truncated": IMAGES, "corrupt": IMAGES[::-1], "absent": None}[fault]
    server.withheld_bytes = 5 * (fault == "truncated")
    with pytest.raises(InputError) as refusal:
        load("mnist")
    assert f"put it at {tmp_path / 'mnist' / name}" in str(refusal.value)
    assert not list((tmp_path / "mnist").iterdir())


def test_a_wrong_file_in_the_folder_is_refused_and_left_alone(server, tmp_path):
    (tmp_path / "mnist").mkdir()
    path = tmp_path / "mnist/train-images-idx3-ubyte.gz"
    path.write_bytes(LABELS)
    with pytest.raises(InputError, match="checksum"):
        load("mnist")
    assert (path.read_bytes(), server.requests) == (LABELS, [])


def test_the_faces_come_from_the_second_address_if_the_first_is_corrupt(faces_archive, server, tmp_path):
    server.files["faces.tar.gz"] = faces_archive[:100_000]
    with pytest.raises(InputError, match=r"checksum.*put it at"):
        load("faces:pose")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("../faces.tar.gz", faces_archive)
    server.files["faces.zip"] = buffer.getvalue()
    assert len(load("faces:pose")) == 624
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / "cmu_faces/faces.tar.gz"]


def test_mnist(real_data):
    for name in named.MNIST_SHA256:
        real_data(f"mnist/{name}")
    data = load("mnist")
    assert (data.x.shape, data.x.dtype, data.test.x.shape) == ((60_000, 784), np.uint8, (10_000, 784))
    assert (data.y[:5].tolist(), data.test.y[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert data.x.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


@pytest.mark.parametrize(
    ("task", "sizes"),
    [
        ("subject", {"an2i": 32, "other": 592}),
        ("sunglasses", {"open": 313, "sunglasses": 311}),
        ("pose", {"left": 157, "right": 155, "straight": 156, "up": 156}),
        ("expression", {"angry": 155, "happy": 155, "neutral": 158, "sad": 156}),
    ],
)
def test_faces(real_data, task, sizes):
    real_data("cmu_faces/faces.tar.gz")
    data = load(f"faces:{task}")
    assert dict(zip(data.classes, np.bincount(data.y), strict=True)) == sizes
    assert (data.schema.image_shape, len(set(data.groups))) == ((60, 64), 20)


def test_digits():
    data = load("digits")
    assert (data.x.shape, data.x.dtype, data.x.max()) == ((1797, 64), np.float32, 16)
    with pytest.raises(InputError, match="--target cannot apply"):
        load("digits", "label")


@pytest.mark.parametrize("simulate", [simulated.waste, simulated.metals])
def test_simulators_are_seeded_and_say_what_they_are(simulate):
    np.testing.assert_array_equal(simulate(seed=1).x, simulate(seed=1).x)
    assert not np.array_equal(simulate(seed=1).x, simulate(seed=2).x)
    assert "Simulated" in simulate().notes[0]


def density_likelihoods(values, sd):
    return np.array(
        [
            uniform.pdf(values, metal.density - metal.density_range / 2, metal.density_range)
            if metal.density_range
            else norm.pdf(values, metal.density, sd)
            for metal in simulated.METALS
        ]
    )


def test_the_bayes_rule_attains_the_stated_accuracy_on_metals():
    data = simulated.metals(per_metal=2000)
    conductivities = np.array([[metal.conductivity] for metal in simulated.METALS])
    likelihoods = density_likelihoods(data.x[:, 0], 0.5) * norm.pdf(data.x[:, 1], conductivities)
    assert (data.features, len(data.classes)) == (("density", "conductivity"), 27)
    assert np.mean(likelihoods.argmax(0) == data.y) == pytest.approx(simulated.metals_bayes_accuracy(), abs=0.003)


def test_the_bayes_rule_attains_the_stated_accuracy_on_waste():
    data = simulated.waste(rows=60_000)
    density = data.x[:, 0]
    plastic = 0.98 * uniform.pdf(density, 0.85, 0.68) + 0.02 * uniform.pdf(density, 1.53, 0.67)
    guesses = np.where(plastic > density_likelihoods(density, 0.02).mean(axis=0), "plastic", "metal")
    accuracy = np.mean(guesses == data.classes[data.y])
    assert accuracy == pytest.approx(simulated.waste_bayes_accuracy(), abs=0.002)


def test_reading_a_table_imports_nothing_slow(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,a\n2,b\n")
    script = "import sys; from jclf import load; load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "t.csv"], text=True).split()
    assert not {"jax", "sklearn", "scipy", "pooch", "PIL"} & set(modules)


def test_tfds_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(InputError, match=r"jclf\[tfds\]"):
        load("tfds:mnist")


# In a process of its own, which keeps TensorFlow out of the other tests. Its Python sockets cannot connect.
TFDS_SCRIPT = """
import json, socket
socket.socket.connect = socket.getaddrinfo = None
from jclf.readers.load import load

def examples(data):
    return sorted(zip(map(bytes, data.x), data.classes[data.y].tolist()))

theirs, ours = load("tfds:mnist"), load("mnist")
print(json.dumps([examples(theirs) == examples(ours), examples(theirs.test) == examples(ours.test)]))
"""


def test_tfds_gives_the_same_mnist_offline(real_data, require, tmp_path):
    require(find_spec("tensorflow_datasets"), "needs the extra jclf[tfds]")
    folder = [real_data(f"mnist/{name}") for name in named.MNIST_SHA256][-1].parent.parent
    environment = os.environ | {
        "JCLF_DATA_DIR": str(folder),
        "TFDS_DATA_DIR": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    output = subprocess.check_output([sys.executable, "-c", TFDS_SCRIPT], env=environment)
    assert json.loads(output) == [True, True]


OWN_SET_SCRIPT = """
import json, os, pathlib, shutil, socket
socket.socket.connect = socket.getaddrinfo = None
import numpy as np, tensorflow_datasets as tfds
from jclf.readers.load import load

class Tiles(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"picture": tfds.features.Image(shape=(5, 4, 3)), "kind": tfds.features.ClassLabel(names=["p", "q"])}
        features = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("picture", "kind"))

    def _split_generators(self, downloads):
        return {"train": self._generate_examples(8), "validation": self._generate_examples(2)}

    def _generate_examples(self, count):
        return ((n, {"picture": np.full((5, 4, 3), n, np.uint8), "kind": n % 2}) for n in range(count))

def contents():
    data = load("tfds:tiles")
    return [sorted(zip(data.x[:, 0].tolist(), data.classes[data.y].tolist())), len(data.test), data.schema.image_shape]

seen, theirs = [contents()], pathlib.Path(os.environ["TFDS_DATA_DIR"])
untouched = not list(theirs.rglob("*"))
for file_format in ("tfrecord", "array_record"):
    shutil.rmtree(theirs, ignore_errors=True)
    Tiles(file_format=file_format).download_and_prepare()
    seen.append(contents())
print(json.dumps([untouched, seen]))
"""


def test_another_tfds_set_whether_or_not_the_user_has_prepared_it(require, tmp_path):
    require(find_spec("tensorflow_datasets"), "needs the extra jclf[tfds]")
    (tmp_path / "script.py").write_text(OWN_SET_SCRIPT)
    environment = os.environ | {"TFDS_DATA_DIR": str(tmp_path / "theirs"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment)
    assert json.loads(output.splitlines()[-1]) == [True, [[[[n, "pq"[n % 2]] for n in range(8)], 2, [5, 4, 3]]] * 3]
