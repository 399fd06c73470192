import numpy as np
import pytest
from PIL import ExifTags, Image

from pipeline.stream.errors import SourceError
from pipeline.stream.sources import read_frames
from tests.support.videos import write_video

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = PIXELS[..., :1].repeat(3, -1)


def saved_and_read(path, picture, **options):
    picture.save(path, **options)
    [(read, timestamp)] = read_frames(path)
    assert timestamp is None
    return np.asarray(read)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (8, 1), (3, 2), (6, 3)])
def test_exif_rotation(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    read = saved_and_read(tmp_path / "a.png", Image.fromarray(PIXELS), exif=exif)
    np.testing.assert_array_equal(read, np.rot90(PIXELS, turns))


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("8.png", GREY[..., 0]),
        ("16.png", GREY[..., 0] * np.uint16(257)),
        ("16.pgm", GREY[..., 0] * np.uint16(257)),
        ("16.tiff", (GREY[..., 0] * np.uint16(257)).astype(">u2")),
        ("float.tiff", GREY[..., 0] / np.float32(255)),
    ],
)
def test_grey_of_any_depth(tmp_path, name, levels):
    np.testing.assert_array_equal(saved_and_read(tmp_path / name, Image.fromarray(levels)), GREY)


def test_levels_of_unknown_range_are_refused(tmp_path):
    with pytest.raises(SourceError, match="expected levels of 0 to 1"):
        saved_and_read(tmp_path / "a.tiff", Image.fromarray(np.float32([[0, 70]])))


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_palette_with_a_transparent_entry(tmp_path, name):
    picture = Image.fromarray(np.uint8([[0, 1, 2]]))
    picture.putpalette([9, 8, 7, 200, 0, 0, 0, 0, 50])
    read = saved_and_read(tmp_path / name, picture, transparency=1)
    assert read.tolist() == [[[9, 8, 7], [255, 255, 255], [0, 0, 50]]]


def test_alpha_is_laid_on_white(tmp_path):
    picture = Image.fromarray(np.uint8([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 0, 0, 51]]]))
    read = saved_and_read(tmp_path / "a.png", picture)
    assert read.tolist() == [[[10, 20, 30], [255, 255, 255], [204, 204, 204]]]


def test_a_picture_is_known_by_its_content(tmp_path):
    read = saved_and_read(tmp_path / "download", Image.fromarray(PIXELS), format="png")
    np.testing.assert_array_equal(read, PIXELS)


def test_a_jpeg_with_a_preview_is_one_picture(tmp_path):
    picture = Image.fromarray(PIXELS)
    options = {"format": "mpo", "save_all": True, "append_images": [picture]}
    assert saved_and_read(tmp_path / "a.jpg", picture, **options).shape == PIXELS.shape


@pytest.mark.parametrize("turns", range(4))
def test_video_frames_come_upright_and_in_order(tmp_path, monkeypatch, turns):
    frames = [PIXELS, 255 - PIXELS, GREY]
    write_video(tmp_path / "take:1.mov", frames, rotation=90 * turns)
    monkeypatch.chdir(tmp_path)
    read = list(read_frames("take:1.mov"))
    assert [frame.timestamp for frame in read] == pytest.approx([0, 0.1, 0.2])
    np.testing.assert_array_equal([f.picture for f in read], np.rot90(frames, turns, (1, 2)))


@pytest.mark.parametrize("name", ["empty.jpg", "notes.txt", "cut.png", "absent.mp4", "."])
def test_what_is_not_a_picture_or_video_is_named(tmp_path, name):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "notes.txt").write_text("some words\n" * 500)
    Image.fromarray(PIXELS).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:70])
    with pytest.raises(SourceError) as raised:
        list(read_frames(tmp_path / name))
    assert str(tmp_path / name) in str(raised.value)
