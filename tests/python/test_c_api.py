"""The C API has Python's operators, parameters, defaults and results."""

import dataclasses
import inspect
from ctypes import POINTER, byref, c_int

import numpy as np
import pytest

import c_api
import foveal as fv
from cases import CASES, OPERATORS
from cases.call import Call, name_of, parts_of
from cases.draw import Draw
from environment import absence_of

LISTED = c_api.Object("operators").read()
#: docs/c-api.md lists these differences.
ONLY_IN_PYTHON = {"matrix_nms": {"return_index", "return_rois_num"}}
BOX_CODING = ("box_encode", "box_decode")


def in_c(value):
    if isinstance(value, Call):
        if value.function.__name__ == "inverse_rulebook":
            forward = in_c(Call(fv.sparse.rulebook, value.arguments))
            return c_api.run("sparse.Rulebook.inverse", rulebook=forward)
        return run_in_c(value)
    if isinstance(value, fv.Ragged):
        return c_api.Ragged(value.values, np.asarray(value.offsets))
    if isinstance(value, fv.sparse.Tensor):
        return c_api.Sparse(value.coords, value.values, value.shape)
    if isinstance(value, fv.yolo.Preset | fv.yolo.Letterbox):
        maker = "yolo.preset" if isinstance(value, fv.yolo.Preset) else "yolo.Letterbox"
        return c_api.run(maker, **dataclasses.asdict(value))
    return [in_c(item) for item in value] if isinstance(value, list) else value


def run_in_c(call, **more):
    name = name_of(call.function).replace("cases.", "")
    given = {key: in_c(value) for key, value in call.arguments.items() if value is not None}
    for key in ONLY_IN_PYTHON.get(name, ()):
        given.pop(key, None)
    if name in BOX_CODING and isinstance(given.get("variances"), tuple | list):
        given["constant_variances"] = given.pop("variances")
    if name == "points.farthest" and np.ndim(given["count"]) > 0:
        given |= {"count": 0, "counts": given["count"]}
    if "dtype" in given:
        given["dtype"] = np.dtype(given["dtype"]).name
    for key, value in given.items():
        kind = LISTED[name]["parameters"][key]["kind"]
        if kind.startswith("tensor") and kind != "tensors":
            if not isinstance(value, c_api.Ragged | c_api.Object):
                given[key] = np.asarray(value)
        elif kind in ("ints", "doubles"):
            given[key] = np.asarray(value).tolist()
    return c_api.run(name, **given, check_values=call.check_values, **more)


def leaves(result):
    if isinstance(result, dict):
        return [leaf for part in result.values() for leaf in leaves(part)]
    return list(result) if isinstance(result, tuple) else [result]


def bits(part):
    part = np.asarray(part)
    return part.shape, part.dtype.name, part.tobytes()


def in_pythons_order(name, result, call):
    """As `parts_of` gives a result of the Python API."""
    fields = result.read()
    if name.startswith("sparse.rulebook"):
        pairs = c_api.run("sparse.export_pairs", rulebook=result).read()
        return leaves(pairs | {key: fields[key] for key in ("output_coords", "output_shape")})
    if "coords" in fields:
        fields = {"values": None} | fields
    if name == "matrix_nms":
        wanted = {"return_rois_num": True, "return_index": False} | call.arguments
        fields = {key: part for key, part in fields.items() if wanted.get(f"return_{key}", True)}
    if "offsets" in fields:
        del fields["offsets"]
    return leaves(fields)


def without_offsets(result):
    """Python gives a batch's offsets to each result that has its rows."""
    if isinstance(result, tuple):
        return [without_offsets(part) for part in result]
    return result.values if isinstance(result, fv.Ragged) else result


@pytest.mark.parametrize("name", sorted(set(CASES) - {"sparse.pack_weight"}))
def test_results_have_the_bits_of_pythons(name):
    """The cases of sparse.conv have packed weights."""
    for seed in range(8):
        call = CASES[name].draw(Draw(seed))
        expected, result = call(), run_in_c(call)
        got = in_pythons_order(name, result, call)
        assert list(map(bits, got)) == list(map(bits, parts_of(without_offsets(expected)))), seed
        if (offsets := result.read().get("offsets")) is not None:
            batch = expected[0] if isinstance(expected, tuple) else expected
            assert offsets.tolist() == list(batch.offsets)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.takes_out])
def test_out_gets_what_is_otherwise_allocated(name):
    call = CASES[name].sample()
    allocated, outputs = run_in_c(call).read(), LISTED[name]["outputs"]
    names = [key for key in allocated if not outputs or outputs.get(key, {}).get("takes_out")]
    out = {key: np.full(allocated[key].shape, 77, allocated[key].dtype) for key in names}
    result = run_in_c(call, out=out).read()
    assert out
    assert [bits(out[key]) for key in names] == [bits(allocated[key]) for key in names]
    assert list(map(bits, leaves(result))) == list(map(bits, leaves(allocated)))


@pytest.mark.parametrize(
    ("name", "given", "missing"),
    [
        ("multi_scale_roi_align_backward", "1", "0"),
        ("yolo.postprocess_padded", "boxes", "scores"),
        ("yolo.postprocess_padded", "counts", "boxes"),
    ],
)
def test_some_operators_take_every_out_or_none(name, given, missing):
    with pytest.raises(c_api.CError, match=f"every out or none, but '{missing}' is missing"):
        c_api.run(name, out={given: np.zeros(1)})


@pytest.mark.parametrize("name", [name for name, op in OPERATORS.items() if op.has_plan])
def test_a_plan_has_the_shapes_and_types_of_the_run(name):
    call = CASES[name].sample()
    result, plan = run_in_c(call).read(), run_in_c(call, function="plan").read()
    assert plan
    for key, planned in plan.items():
        if isinstance(result[key], np.ndarray):
            extents = zip(planned.shape, result[key].shape, strict=True)
            assert all(predicted in (-1, extent) for predicted, extent in extents)
            assert (type(planned), planned.dtype) == (c_api.Planned, result[key].dtype)
        else:
            assert planned == result[key]


@pytest.mark.parametrize("name", [*CASES, "yolo.fitting_presets"])
def test_parameters_and_defaults_are_pythons(name):
    function = CASES[name].function if name in CASES else fv.yolo.fitting_presets
    python = {key: each.default for key, each in inspect.signature(function).parameters.items()}
    for key in {"out", "backend", *ONLY_IN_PYTHON.get(name, ())}:
        python.pop(key, None)
    if name in BOX_CODING:
        python |= {"constant_variances": python["variances"], "variances": None}
    if name == "points.farthest":
        python["counts"] = None
    listed = LISTED[name]["parameters"]
    assert listed.keys() == python.keys()
    for key, default in python.items():
        assert listed[key]["required"] == (default is inspect.Parameter.empty), key
        if default is None or default is inspect.Parameter.empty:
            assert "default" not in listed[key], key
        else:
            assert set(np.ravel(listed[key]["default"])) == set(np.ravel(default)), key


@pytest.mark.parametrize("name", ["yolov5", "yolov8", "yolo26", "yolox", "ppyoloe", "rtdetr"])
def test_a_preset_starts_as_its_familys(name):
    changes = {"size": (64, 96), "mean": 3, "task": "detect", "max_detections": 5}
    expected = dataclasses.asdict(fv.yolo.preset(name, **changes))
    fields = c_api.run("yolo.preset", name=name, **changes).read()
    assert fields.keys() == expected.keys()
    for key, value in expected.items():
        assert np.ravel(fields[key]).tolist() == np.ravel(value).tolist(), key


def test_anchors_are_shared_out_among_the_strides():
    with pytest.raises(c_api.CError, match="for each of the 3 strides, got 4 numbers"):
        c_api.run("yolo.preset", name="yolov5", anchors=(1, 2, 3, 4))


def test_from_a_photo_to_masks():
    rng = np.random.default_rng(0)
    photo = rng.integers(0, 256, (40, 50, 3), np.uint8)
    options = {"size": 32, "num_classes": 2, "task": "segment", "num_masks": 3}
    rows = np.concatenate([rng.uniform(8, 24, (1, 4, 21)), rng.random((1, 5, 21))], axis=1)
    outputs = [rows.astype(np.float32), rng.standard_normal((1, 3, 8, 8), np.float32)]
    preset = fv.yolo.preset("yolov8", **options)
    letterboxes = fv.yolo.preprocess(photo, preset)[1]
    (expected,) = fv.yolo.postprocess(outputs, preset, letterboxes)
    assert expected.masks.dense().any()

    preset = c_api.run("yolo.preset", name="yolov8", **options)
    letterbox = c_api.Field(
        c_api.run("yolo.preprocess", images=photo, preset=preset), "letterboxes"
    )
    found = c_api.run("yolo.postprocess", outputs=outputs, preset=preset, letterbox=letterbox)
    masks = c_api.Field(found, "0", "masks")
    dense = np.empty((len(expected.masks), 40, 50), np.uint8)
    c_api.run("masks.dense", masks=masks, out={"out": dense})
    np.testing.assert_array_equal(dense, expected.masks.dense())
    np.testing.assert_array_equal(c_api.run("masks.dense", masks=masks).read()["out"], dense)
    np.testing.assert_array_equal(
        c_api.run("masks.areas", masks=masks).read()["out"], dense.sum((1, 2))
    )
    codes = c_api.run("masks.rle", masks=masks).read()
    assert list(codes.values()) == [each["counts"] for each in expected.masks.rle()]

    points = np.array([[3.0, 20]])
    for step in ("to_image", "to_input"):
        mapped = c_api.run(f"yolo.Letterbox.{step}", letterbox=letterbox, points=points).read()
        np.testing.assert_array_equal(mapped["out"], getattr(letterboxes[0], step)(points))
    fitting = c_api.run("yolo.fitting_presets", outputs=outputs, size=32).read().values()
    fits = [(each.name, each.task) for each in fv.yolo.fitting_presets(outputs, size=32)]
    assert [(each["name"], each["task"]) for each in fitting] == fits != []


def test_tensors_go_to_a_gpu_and_back():
    if reason := absence_of("opencl"):
        pytest.skip(reason)
    host, opencl = c_api.DLDevice(1, 0), c_api.DLDevice(4, 0)
    corners = np.float32([[1, 2, 4, 8]])
    boxes = c_api.Object("to", byref(c_api.described(corners)), opencl, None)
    result = c_api.run("box_convert", boxes=boxes, in_fmt="xyxy", out_fmt="xywh")
    c_api.checked("synchronize", opencl, None)
    c_api.checked("get_tensor", result.pointer, b"out", byref(out := POINTER(c_api.DLTensor)()))
    assert out.contents.device.type == opencl.type
    assert c_api.Object("to", out, host, None).read()["out"].tolist() == [[1, 2, 3, 6]]


def test_the_library_describes_itself():
    assert c_api.library.foveal_version().decode() == fv.__version__
    backends = c_api.Object("backends").read()
    available = {info.name: info.available for info in fv.describe_backends()}
    assert {name: each["available"] for name, each in backends.items()} == available
    c_api.checked("set_num_threads", 3)
    c_api.checked("get_num_threads", byref(count := c_int()))
    assert count.value == 3
