import numpy as np
import pytest
from PIL import Image

from memory import InvalidArgumentError, Quantization, TensorInfo
from pipeline.stream.preprocessing import Preprocessor, picture_layouts
from pipeline.stream.quantisation import to_real, to_stored

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)


@pytest.mark.parametrize(
    ("shape", "layouts"),
    [
        ((1, 224, 224, 3), ["nhwc"]),
        ((-1, 3, -1, -1), ["nchw"]),
        ((1, -1, -1, 3), ["nhwc"]),
        ((1, 1, 28, 28), ["nchw"]),
        ((1, 28, 28, 1), ["nhwc"]),
        ((1, 28, 28), ["chw"]),
        ((-1, 28, 28), ["nhw"]),
        ((28, 28), ["hw"]),
        ((1, 3, 8, 3), ["nhwc", "nchw"]),
        ((-1, -1, -1, -1), ["nhwc", "nchw"]),
        ((1, 640), []),
        ((-1, -1), []),
        ((1, 8, 8, 8), []),
    ],
)
def test_layouts(shape, layouts):
    assert picture_layouts(TensorInfo(shape)) == layouts


def test_channels_first_bgr_with_free_extents():
    prepare = Preprocessor(TensorInfo((-1, 3, -1, -1)), "nchw", (1, 2, 3), (2, 4, 8), bgr=True)
    red, green, blue = np.moveaxis(PIXELS.astype(float), -1, 0)
    expected = [[(blue - 1) / 2, (green - 2) / 4, (red - 3) / 8]]
    np.testing.assert_array_equal(prepare(PICTURE), np.float32(expected), strict=True)


def test_grey_is_luma_and_fills_a_fixed_batch():
    prepared = Preprocessor(TensorInfo((2, 4, 6, 1)), "nhwc")(PICTURE)
    np.testing.assert_allclose(prepared[..., 0], [PIXELS @ [0.299, 0.587, 0.114]] * 2, atol=0.51)


def test_crop_keeps_the_middle():
    prepared = Preprocessor(TensorInfo((4, 4, 3), "uint8"), "hwc", fit="crop")(PICTURE)
    np.testing.assert_array_equal(prepared, PIXELS[:, 1:5], strict=True)


def test_normalised_pixels_are_quantised():
    info = TensorInfo((1, 4, 6, 3), "int8", Quantization((1 / 255,), (-128,)))
    prepared = Preprocessor(info, "nhwc", std=(255,))(PICTURE)
    np.testing.assert_array_equal(prepared[0], PIXELS.astype(int) - 128)


def test_quantisation_by_axis_saturates():
    info = TensorInfo((2, 2), "uint8", Quantization((0.5, 2), (10, 0), axis=0))
    stored = to_stored(np.array([[1, -100], [8, 1000]]), info)
    assert stored.tolist() == [[12, 0], [4, 255]]
    assert to_real(stored, info).tolist() == [[1, -5], [8, 510]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"layout": "hwc"}, "not a layout"),
        ({"layout": "nchw"}, "1 or 3 channels"),
        ({"layout": "nhwc", "mean": (1, 2)}, "mean: expected one finite number"),
        ({"layout": "nhwc", "std": (np.nan,)}, "std: expected one finite number"),
        ({"layout": "nhwc", "std": (0,)}, "no zeros"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        Preprocessor(TensorInfo((1, 4, 6, 3)), **options)
