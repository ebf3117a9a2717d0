import tarfile

import numpy as np
import pytest
from PIL import Image

from jclf.errors import InputError
from jclf.readers.load import load
from jclf.readers.new_rows import read_queries

PICTURE = (np.arange(24).reshape(4, 6) * 10).astype(np.uint8)


@pytest.fixture
def put(tmp_path):
    def write(name, pixels=PICTURE, **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(tmp_path / name, **options)
        return tmp_path / name

    return write


def test_one_picture_in_every_mode_gives_the_same_pixels(put, tmp_path):
    turn_clockwise = Image.Exif()
    turn_clockwise[0x0112] = 6
    ink = np.dstack([np.zeros_like(PICTURE), 255 - PICTURE])
    put("a/grey.pgm")
    put("a/colour.BMP", np.dstack([PICTURE] * 3))
    put("a/palette.png", Image.fromarray(PICTURE).convert("P"))
    put("a/deeper/16-bit.png", PICTURE.astype(np.uint16) * 257)
    put("b/16-bit.pgm", PICTURE.astype(np.uint16) * 257)
    put("b/float.tif", PICTURE.astype(np.float32) / 255)
    put("b/turned.png", np.rot90(PICTURE), exif=turn_clockwise)
    put("b/ink on glass.png", ink)
    put("loose.png")
    (tmp_path / "a/notes.txt").write_text("")
    (tmp_path / "a/._grey.pgm").write_text("")
    (tmp_path / "c").mkdir()

    data = load(tmp_path)
    assert (data.schema.image_shape, data.x.dtype) == ((4, 6), np.uint8)
    np.testing.assert_array_equal(data.x, [PICTURE.ravel()] * 8)
    assert data.y.tolist() == [0] * 4 + [1] * 4
    assert data.row_names[1] == "a/deeper/16-bit.png"
    for remark in ("Ignored 2 files", "Left out 1 image", "no images in 'c'"):
        assert remark in " ".join(data.notes)


def test_photographs_are_shrunk_and_new_ones_follow(put, tmp_path):
    red, blue = (Image.new("RGB", (640, 480), colour) for colour in ("red", "blue"))
    put("set/red/1.jpg", red)
    put("set/red/2.png", red.resize((30, 50)))
    put("set/blue/1.jpg", blue)
    data = load(tmp_path / "set")
    assert data.schema.image_shape == (48, 64, 3)
    np.testing.assert_allclose(data.x.reshape(3, -1, 3).mean(axis=1), 255 * np.eye(3)[[2, 0, 0]], atol=2)

    one = put("new/1.png", red.resize((9, 9)))
    for source in (one, one.parent):
        queries = read_queries(data.schema, source)
        np.testing.assert_array_equal(queries.x, data.x[2:])
        assert queries.labels is None
    assert read_queries(data.schema, tmp_path / "set").labels.tolist() == ["blue", "red", "red"]
    with pytest.raises(InputError, match="scale"):
        read_queries(load("digits").schema, one)


def test_train_and_test_folders_are_not_classes(put, tmp_path):
    for name in ("train/cat/1.png", "train/dog/1.png", "test/dog/2.png"):
        put(name)
    data = load(tmp_path)
    assert (data.classes.tolist(), len(data), data.test.y.tolist()) == (["cat", "dog"], 2, [1])


def test_bad_folders(put, tmp_path):
    with pytest.raises(InputError, match="no images"):
        load(tmp_path)
    whole = put("a/1.png").read_bytes()
    with pytest.raises(InputError, match="no subfolders"):
        load(tmp_path / "a")
    with pytest.raises(InputError, match="one class"):
        load(tmp_path)
    put("b/cut.png").write_bytes(whole[:50])
    with pytest.raises(InputError, match=r"cut\.png cannot be read as an image"):
        load(tmp_path)


def test_the_faces_in_a_folder_per_pose(real_data, tmp_path):
    with tarfile.open(real_data("cmu_faces/faces.tar.gz")) as archive:
        for member in archive:
            if member.name.endswith("_2.pgm"):
                name = member.name.rpartition("/")[2]
                (tmp_path / name.split("_")[1]).mkdir(exist_ok=True)
                (tmp_path / name.split("_")[1] / name).write_bytes(archive.extractfile(member).read())
    data, raw = load(tmp_path), load("faces:pose")
    assert np.bincount(data.y).tolist() == [157, 155, 156, 156]
    # Pillow stretches each file to 0..255, so the two readers agree up to a factor for each image.
    ours = raw.x[np.argsort(raw.y, kind="stable")].astype(float)
    factor = data.x.sum(axis=1, keepdims=True) / ours.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(ours * factor, data.x, atol=1.5)


def test_dim_16_bit_images_keep_their_shades(put, tmp_path):
    dim = [PICTURE.astype(np.uint16) // 10 + level for level in (100, 101, 3000)]
    paths = [put(name, pixels) for name, pixels in zip(("a/1.png", "a/2.png", "b/3.png"), dim, strict=True)]
    data = load(tmp_path)
    np.testing.assert_array_equal(np.rint(data.x * 257), np.reshape(dim, (3, -1)))
    np.testing.assert_array_equal(read_queries(data.schema, paths[1]).x, data.x[1:2])
