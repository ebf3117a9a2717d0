"""Pretrained features: the network, its weights, the cache, and their place in a sweep."""

import json
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import jclf
from jclf.data.archive import json_array, read_json_array
from jclf.pretrained import dinov2, features, weights
from jclf.selection.defaults import default_candidates
from jclf.selection.images import with_pretrained_if_useful

HERE = Path(__file__).parent
ON_FEATURES = jclf.Logistic(features="pretrained")


@pytest.fixture(scope="module")
def published(require):
    try:
        return weights.read_weights()
    except weights.NoConnectionError as error:
        require(False, str(error))


@pytest.fixture(scope="module")
def photos(real_data, published, tmp_path_factory):
    """A folder with 20 ants and 20 bees, and beside it one of 4 more of each."""
    home, counts = tmp_path_factory.mktemp("photos"), {"ants": 0, "bees": 0}
    with tarfile.open(real_data("photos/ants_bees.tar.gz")) as archive:
        for member in sorted((m for m in archive if m.name.endswith(".jpg")), key=lambda m: m.name):
            label = Path(member.name).parent.name
            counts[label] += 1
            if counts[label] <= 24:
                path = home / ("train" if counts[label] <= 20 else "new") / label / Path(member.name).name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    return home / "train"


@pytest.fixture
def passes(monkeypatch):
    """An item for each image that goes through the network."""
    calls, forward = [], features._forward
    monkeypatch.setattr(features, "_forward", lambda *arguments: calls.append(1) or forward(*arguments))
    return calls


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def offline(monkeypatch, empty_cache):
    def refuse(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)


def test_the_network_gives_what_the_publishers_does(published):
    expected, images = np.load(HERE / "publisher.npz"), runpy.run_path(HERE / "publisher.py")["drawn_images"]()
    found = features._forward(dinov2.as_variables(published), 255 * images)
    np.testing.assert_allclose(found, np.hstack([expected["class_token"], expected["mean_patch"]]), atol=2e-4)


def test_a_model_on_features_is_scikit_learns_on_those_features(photos):
    data = jclf.load(photos)
    rows = StandardScaler().fit_transform(features.with_pretrained(data).pretrained.astype(float))
    theirs = LogisticRegression(C=0.01, tol=1e-9).fit(rows, data.y).predict_proba(rows)
    ours = jclf.fit(data, jclf.Logistic(l2=100, features="pretrained")).predict_proba(photos)
    np.testing.assert_allclose(ours, theirs, atol=5e-3)


def test_the_command_beats_pixels_and_labels_a_new_folder(photos, process_env, tmp_path):
    def run(*arguments):
        done = subprocess.run([sys.executable, "-m", "jclf", *arguments], env=process_env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    answer = json.loads(run("sweep", photos, "--out", tmp_path, "--json"))
    on_pixels = [
        row["error"] for row in answer["ranking"] if "pretrained" not in row["model"] and "Blend" not in row["model"]
    ]
    assert answer["best"]["error"] < 0.2 < min(on_pixels)
    rows = [line.split(",") for line in run("predict", tmp_path, photos.with_name("new")).splitlines()[1:]]
    assert sum(name.startswith(label) for name, label, *_ in rows) >= 7


def test_every_kind_of_model_takes_them_and_a_mixed_committee_saves(photos, tmp_path):
    data = jclf.load(photos)
    kinds = [jclf.KNN(3), jclf.MLP(2, epochs=20), jclf.AnnealedMLP(8, epochs=15), jclf.Perceptron()]
    results = jclf.sweep(data, [kind.with_settings(features="pretrained") for kind in kinds], cv=2)
    assert results.summary().error.max() < 0.3

    members, new = [jclf.Logistic(), ON_FEATURES], photos.with_name("new")
    jclf.fit(data, jclf.Committee(members)).save(tmp_path / "model.npz")
    apart = np.mean([jclf.fit(data, member).predict_proba(new) for member in members], axis=0)
    np.testing.assert_allclose(jclf.load_model(tmp_path).predict_proba(new), apart, atol=1e-6)


def fine_stripes(folder, swapped=False):
    """Stripes one pixel wide, which vanish when the images are shrunk. Their direction is the class."""
    for number in range(8):
        stripes = np.uint8(np.indices((224, 224))[(number + swapped) % 2] % 2 * (200 + number))
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(stripes).save(folder / str(number % 2) / f"{number}.png")
    return jclf.load(folder, independent_rows=True)


def test_features_come_from_the_full_size_once_and_follow_an_edit(published, empty_cache, passes, tmp_path):
    data = fine_stripes(tmp_path / "images")
    model = jclf.sweep(data, ON_FEATURES, cv=2).refit()
    assert (model.predict(tmp_path / "images") == data.classes[data.y]).all()
    assert len(passes) == 8

    next(empty_cache.rglob("*.npz")).write_bytes(b"damaged")
    assert (model.predict(data) == data.classes[data.y]).all()
    assert len(passes) == 9
    fine_stripes(tmp_path / "images", swapped=True)
    assert (model.predict(tmp_path / "images") != data.classes[data.y]).all()
    with pytest.raises(jclf.InputError, match="give these images as files"):
        model.predict(data.x)


def test_a_model_names_its_weights_and_refuses_others(photos, tmp_path):
    jclf.fit(jclf.load(photos), ON_FEATURES).save(tmp_path / "model.npz")
    arrays = dict(np.load(tmp_path / "model.npz"))
    about = read_json_array(arrays["model"])
    assert about["weights"]["name"] == "facebook/dinov2-small"
    about["weights"]["sha256"] = "0" * 64
    np.savez(tmp_path / "model.npz", **arrays | {"model": json_array(about)})
    with pytest.raises(jclf.InputError, match="needs the pretrained weights"):
        jclf.load_model(tmp_path)


@pytest.mark.parametrize(("content", "message"), [(None, "There is no"), (b"half a file", "is damaged")])
def test_bad_weights_are_named_and_lose_no_run(content, message, empty_cache, monkeypatch, tmp_path):
    data = fine_stripes(tmp_path / "images")
    jclf.sweep(data, jclf.Logistic(), cv=2, out=tmp_path / "out")
    monkeypatch.setenv("JCLF_WEIGHTS_DIR", str(tmp_path))
    if content:
        (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(jclf.InputError, match=message):
        jclf.sweep(data, [jclf.Logistic(), ON_FEATURES], cv=2, out=tmp_path / "out")
    assert len(jclf.read_runs(tmp_path / "out")) == 2


def test_weights_in_a_named_folder_need_no_connection(published, request, monkeypatch, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(weights._downloaded())
    request.getfixturevalue("offline")
    monkeypatch.setenv("JCLF_WEIGHTS_DIR", str(tmp_path))
    assert weights.read_weights().keys() == published.keys()


def test_an_image_that_has_become_unreadable_is_named_and_the_others_are_kept(published, empty_cache, passes, tmp_path):
    data, broken = fine_stripes(tmp_path / "images"), tmp_path / "images" / "1" / "7.png"
    content = broken.read_bytes()
    broken.write_bytes(content[:40])
    with pytest.raises(jclf.InputError, match=r"7\.png cannot be read"), jclf.serial():
        jclf.fit(data, ON_FEATURES)
    broken.write_bytes(content)
    jclf.fit(data, ON_FEATURES)
    assert len(passes) == 8


def test_without_a_connection_the_sweep_goes_on_with_pixels_and_says_so(offline, tmp_path):
    data = fine_stripes(tmp_path / "images").replace(independent_rows=False, no_guess=["copies"])
    findings = dict(jclf.sweep(data, jclf.Logistic(), cv=2).findings)
    assert "--weights" in findings["no_pretrained"]
    grid = default_candidates(with_pretrained_if_useful(data, True, False), 4)
    assert {candidate.features for candidate in grid} == {"pixels"}
    with pytest.raises(jclf.InputError, match="could not be downloaded"):
        jclf.sweep(data, ON_FEATURES, cv=2)


def test_small_or_very_many_images_ask_for_no_weights(monkeypatch):
    monkeypatch.setattr(features, "read_weights", None)
    many = jclf.Dataset(np.zeros((6_000, 32, 32), np.uint8), np.arange(6_000) % 2)
    assert with_pretrained_if_useful(jclf.load("digits"), True, False).pretrained is None
    assert "--features pretrained" in with_pretrained_if_useful(many, True, False).notes[-1]


def test_what_cannot_work_is_refused(iris):
    with pytest.raises(jclf.InputError, match="is for images"):
        jclf.sweep(iris, ON_FEATURES)
    with pytest.raises(jclf.InputError, match="needs the pixels"):
        jclf.ConvNet(features="pretrained")


ALTERATIONS = [
    lambda image: image,
    lambda image: image.rotate(17),
    lambda image: ImageEnhance.Brightness(image.rotate(90, expand=True)).enhance(1.3),
    lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize((image.width // 2, image.height // 2)),
]


def test_altered_copies_stay_together_and_leave_a_test_set(photos, tmp_path):
    for number, path in enumerate(sorted(photos.rglob("*.jpg"))[::3]):
        for kind, alter in enumerate(ALTERATIONS):
            copy = tmp_path / str(number % 2) / f"{number:02}-{kind}.jpg"
            copy.parent.mkdir(exist_ok=True)
            alter(Image.open(path).convert("RGB")).save(copy, quality=60)
    data = jclf.load(tmp_path)
    results = jclf.sweep(data, jclf.KNN(1))
    originals = np.array([name[2:4] for name in data.row_names])
    assert not any(set(originals[split.train]) & set(originals[split.held_out]) for split in results.splits)
    assert len(set(results.data.units.codes)) == len(set(originals))
    assert "duplicates" in dict(results.findings)

    is_turned = np.char.endswith(data.row_names, "-1.jpg")
    assert jclf.sweep(data.subset(~is_turned).with_test(data.subset(is_turned)), jclf.KNN(1)).data.overlap.seen.all()


def test_similar_photographs_and_drawn_shapes_are_no_copies(photos, tmp_path):
    assert not features.with_pretrained(jclf.load(photos)).guesses
    for number in range(24):
        image, radius = Image.new("L", (96, 96), 255), 24 + number // 2
        ImageDraw.Draw(image).regular_polygon((48, 48, radius), 3 + number % 2, 11 * number, fill=5 * number)
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        image.save(tmp_path / str(number % 2) / f"{number}.png")
    assert features.with_pretrained(jclf.load(tmp_path)).units.copies is None


def test_pixels_alone_need_no_features_for_small_files_or_a_test_set_of_arrays(monkeypatch, empty_cache, tmp_path):
    monkeypatch.setattr(features, "read_weights", None)
    large = fine_stripes(tmp_path / "images").replace(independent_rows=False)
    assert jclf.sweep(large.with_test((large.x, large.classes[large.y])), jclf.Logistic()).data.pretrained is None
    for path in sorted((tmp_path / "images").rglob("*.png"))[1:]:
        Image.open(path).resize((12, 12)).save(path)
    assert jclf.sweep(jclf.load(tmp_path / "images"), jclf.Logistic(), cv=2).data.pretrained is None
