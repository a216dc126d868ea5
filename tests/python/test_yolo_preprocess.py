import numpy as np
import pytest
from PIL import Image

import foveal as fv


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize(
    ("name", "image", "resized", "left_top"),
    [
        ("yolov8", (402, 2000), (129, 640), (0, 255)),
        ("yolov8", (501, 1000), (321, 640), (0, 159)),
        ("yolov8", (1280, 5), (640, 2), (319, 0)),  # 2.5 rounds to even.
        ("yolov8", (1, 5000), (1, 640), (0, 319)),
        ("yolox", (402, 2000), (128, 640), (0, 0)),
        ("ppyoloe", (402, 2000), (640, 640), (0, 0)),
    ],
)
def test_the_letterbox_says_where_the_image_really_is(name, image, resized, left_top, backend):
    preset = fv.yolo.preset(name, std=1)
    batch, (letterbox,) = fv.yolo.preprocess(np.zeros(image, np.uint8), preset, backend=backend)

    assert (letterbox.image_size, letterbox.resized_size) == (image, resized)
    assert (letterbox.left, letterbox.top) == left_top
    expected = np.full((1, 3, 640, 640), 114)
    expected[:, :, left_top[1] :, left_top[0] :][:, :, : resized[0], : resized[1]] = 0
    np.testing.assert_array_equal(batch, expected)


@pytest.mark.parametrize("dtype", ["float32", np.float16, np.dtype("float64")])
def test_channels_are_reordered_and_normalised(dtype, backend):
    image = noise(8, 12, 3)
    mean, std = np.float32([1, 20, 30]), np.float32([255, 57.12, 3])
    preset = fv.yolo.preset("yolov8", size=(8, 12), mean=mean, std=std)
    batch, _ = fv.yolo.preprocess(image, preset, channel_order="bgr", dtype=dtype, backend=backend)
    expected = ((image[..., ::-1] - mean) / std).transpose(2, 0, 1)[None].astype(dtype)
    np.testing.assert_array_equal(batch, expected, strict=True)


def test_yolox_takes_bgr_from_0_to_255(backend):
    red = np.uint8([[[200, 0, 0]]])
    batch, _ = fv.yolo.preprocess(red, fv.yolo.preset("yolox", size=1), backend=backend)
    assert batch.ravel().tolist() == [0, 0, 200]


def test_every_kind_of_view_gives_what_its_copy_does(backend):
    preset = fv.yolo.preset("yolov5", size=(32, 48))
    frame = noise(60, 80, 4)
    views = [frame[5:50, 7:66, :3], frame[..., 2::-1], frame[::-2, ::-1, 1:], frame.swapaxes(0, 1)]
    batch, _ = fv.yolo.preprocess([*views, frame[..., 0]], preset, backend=backend)
    copies = [view[..., :3].copy() for view in views] + [frame[..., [0, 0, 0]].copy()]
    for got, image in zip(batch, copies, strict=True):
        np.testing.assert_array_equal(got, fv.yolo.preprocess(image, preset)[0][0])


def test_a_stack_an_empty_list_and_out():
    preset, stack = fv.yolo.preset("yolov8", size=16), noise(2, 9, 7, 3)
    out = np.empty((2, 3, 16, 16), np.float32)
    batch, letterbox = fv.yolo.preprocess(stack, preset, out=out)
    assert batch is out
    assert len(letterbox) == 2
    np.testing.assert_array_equal(out, fv.yolo.preprocess(list(stack), preset)[0])
    batch, letterbox = fv.yolo.preprocess([], preset)
    assert (batch.shape, letterbox) == ((0, 3, 16, 16), [])


def test_pad_multiple_gives_the_smallest_input_that_holds_the_batch():
    preset = fv.yolo.preset("yolov8", pad_multiple=32)
    batch, letterbox = fv.yolo.preprocess([noise(108, 192, 3), noise(10, 100, 3)], preset)
    assert batch.shape == (2, 3, 384, 640)
    assert [each.top for each in letterbox] == [12, 160]
    heads = [np.full((2, 144, 384 // s, 640 // s), -9, np.float32) for s in (8, 16, 32)]
    assert [len(found) for found in fv.yolo.postprocess(heads, preset, letterbox)] == [0, 0]


def test_a_stretched_image_has_two_scales():
    _, (letterbox,) = fv.yolo.preprocess(noise(16, 8, 3), fv.yolo.preset("ppyoloe", size=32))
    assert (letterbox.scale_x, letterbox.scale_y) == (4, 2)
    with pytest.raises(ValueError, match="stretched"):
        _ = letterbox.scale


@pytest.mark.parametrize(
    ("images", "options", "error", "message"),
    [
        (np.zeros((4, 4, 3)), {}, TypeError, "must be uint8, got float64"),
        ([noise(4, 4, 3), noise(3, 8, 8)], {}, ValueError, r"images\[1\].*\[3, 8, 8\]"),
        ([Image.new("CMYK", (4, 4))], {}, ValueError, "got mode CMYK"),
        (None, {}, TypeError, "images: expected a NumPy or DLPack array, got NoneType"),
        (noise(4, 4, 3), {"channel_order": "RGBA"}, ValueError, "channel_order"),
        (noise(4, 4, 3), {"dtype": "uint8"}, ValueError, "dtype must be one of"),
        (noise(4, 4, 3), {"out": np.empty((3, 8, 8), "f4")}, ValueError, "out must have shape"),
    ],
)
def test_bad_arguments_are_refused(images, options, error, message):
    with pytest.raises(error, match=message):
        fv.yolo.preprocess(images, fv.yolo.preset("yolov8", size=8), **options)


def test_too_large_a_batch_is_a_memory_error():
    with pytest.raises(MemoryError):
        fv.yolo.preprocess(noise(4, 4, 3), fv.yolo.preset("yolov8", size=1 << 20))


def wide_letterbox():
    photo = np.broadcast_to(np.uint8(0), (1000, 3000))
    return fv.yolo.preprocess(photo, fv.yolo.preset("yolov8"))[1][0]


def test_a_letterbox_maps_points_both_ways_and_does_not_clip():
    letterbox = wide_letterbox()
    in_input, in_image = (
        [[320, 319.5], [640, 426], [-64, 0]],
        [[1500, 500], [3000, 1000], [-300, -1000]],
    )
    np.testing.assert_allclose(letterbox.to_image(in_input), in_image, rtol=1e-15)
    np.testing.assert_allclose(letterbox.to_input(in_image), in_input, rtol=1e-15, atol=1e-13)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0), (2, 3, 4)])
@pytest.mark.parametrize(
    ("given", "result"), [("f2", "f4"), ("f4", "f4"), (">f8", "f8"), ("i4", "f8"), ("u1", "f8")]
)
def test_points_have_any_shape_strides_and_type(shape, given, result):
    points = np.random.default_rng(0).integers(0, 200, (*shape, 3)).astype(given)[..., :2]
    expected = (points.astype(np.float64) - [0, 213]) * [3000 / 640, 1000 / 213]
    mapped = wide_letterbox().to_image(points)
    assert (mapped.shape, mapped.dtype) == (expected.shape, result)
    np.testing.assert_allclose(mapped, expected.astype(result), rtol=3e-7)


def test_bad_points_are_refused():
    assert wide_letterbox().to_input([]).shape == (0, 2)
    for bad in (np.zeros((17, 3)), np.zeros(())):
        with pytest.raises(ValueError, match=r"to_image: points must have shape \[..., 2\]"):
            wide_letterbox().to_image(bad)


def test_points_on_a_gpu_are_refused(gpu):
    with pytest.raises(NotImplementedError, match="points must be on the host"):
        wide_letterbox().to_image(fv.to(np.zeros(2, np.float32), gpu))
