import json
import os
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image

import foveal as fv
from detect_command import constant_model, detect, in_empty_folder, one_box_model, results  # noqa: F401
from environment import python_process
from real_data import real_data


@pytest.mark.parametrize("model", ["yolov5n_fp16", "yolov8n_int8", "yolox_nano"])
def test_a_real_model_needs_no_preset(model, capsys):
    photo = real_data("images/coffee.png")
    assert detect(photo, "--model", real_data(f"models/{model}.onnx")) == 0

    labels = json.loads(real_data(f"expected/detections.{model}.json").read_text())["images"]
    expected = {each["name"]: each["box_xyxy"] for each in labels[photo.name]["detections"]}
    found = {each["category_id"]: each["bbox"] for each in results()}
    assert sorted(found) == [47, 67]
    boxes = fv.box_convert(np.array([found[47], found[67]]), "xywh", "xyxy")
    assert (fv.box_iou(boxes, [expected["cup"], expected["dining table"]]).diagonal() > 0.9).all()
    assert "dining table" in capsys.readouterr().out
    with Image.open("detections/coffee.detected.jpg") as drawn:
        assert drawn.size == (600, 400)


def test_a_folder_of_photos_as_people_have_them(tmp_path, capsys):
    folder = tmp_path / "Mes photos [été]"
    folder.mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with Image.open(real_data("images/coffee.png")) as image:
        image.transpose(Image.Transpose.ROTATE_90).save(folder / "café 1.JPG", exif=exif)
        image.convert("CMYK").save(folder / "print.jpeg")
    shutil.copy(real_data("images/coffee.png"), folder / os.fsdecode(b"caf\xe9.png"))
    (folder / "a cut.jpg").write_bytes((folder / "print.jpeg").read_bytes()[:2000])
    before = {path: path.read_bytes() for path in folder.iterdir()}

    model = real_data("models/yolox_nano.onnx")
    assert detect(folder, "absent.png", "--model", model, "-o", folder) == 1

    printed = capsys.readouterr()
    assert f"cannot read {folder / 'a cut.jpg'}" in printed.err
    assert "cannot read absent.png: No such file" in printed.err
    assert "100%" in printed.err
    assert "[été]/café 1.JPG" in printed.out
    assert all(path.read_bytes() == content for path, content in before.items())
    assert len(list(folder.glob("*.detected.jpg"))) == 3
    found = results(folder / "detections.json")
    cups = np.array([each["bbox"] for each in found if each["category_name"] == "cup"])
    assert len(cups) == 3
    assert fv.box_iou(cups, cups, box_format="xywh").min() > 0.9


def test_a_preset_file_names_and_an_open_size(tmp_path):
    rows = np.float32([[[8, 4, 24, 12, 0.9, 1], [0, 0, 4, 4, 0.2, 0]]])
    model = constant_model([rows], {"images": ["n", 3, "h", "w"]})
    fv.yolo.preset("end_to_end", num_classes=2, resize="top_left").save("preset.json")
    (tmp_path / "names.txt").write_bytes("\ufeffcat\r\nchèvre\r\n".encode())
    shutil.move("photo.png", "000042.png")
    options = ["--preset", "preset.json", "--names", "names.txt", "--size", "64x48"]

    assert detect("000042.png", "--model", model, *options, "--no-pictures") == 0

    names = {"file_name": "000042.png", "category_name": "chèvre"}
    coco = {"image_id": 42, "category_id": 1, "bbox": [16, 8, 32, 16], "score": 0.9}
    assert results() == [coco | names]
    assert [path.name for path in (tmp_path / "detections").iterdir()] == ["detections.json"]


def test_a_paddle_export_with_nms_and_a_fixed_batch():
    outputs = [np.float32([[2, 0.5, 8, 8, 16, 16]] * 2), np.int32([1, 1])]
    model = constant_model(outputs, {"image": [2, 3, 64, 64], "scale_factor": [2, 2]})
    assert detect("photo.png", "--model", model) == 0
    assert [each["bbox"] for each in results()] == [[16, 8, 16, 8]]


def test_results_are_never_written_over_an_input(capsys):
    fv.yolo.preset("yolov8").save("detections.json")
    assert detect("photo.png", "--model", "m.onnx", "--preset", "detections.json", "-o", ".") == 1
    assert "detections.json is an input" in capsys.readouterr().err
    assert fv.yolo.Preset.load("detections.json").name == "yolov8"


def test_a_file_that_is_not_a_model_is_named(capsys):
    assert detect("photo.png", "--model", "photo.png") == 1
    assert "cannot load photo.png as an ONNX model" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["best.pt", "damaged.onnx"])
def test_only_a_model_in_another_format_is_told_to_be_exported(name, capsys):
    Path(name).write_bytes(b"PK\x03\x04")
    assert detect("photo.png", "--model", name) == 1
    assert ("yolo export" in capsys.readouterr().err) == (name == "best.pt")


def test_names_are_escaped(capsys):
    name = "\x1b[2J[red]:cat:\n\u202e"
    model = Path(one_box_model(names=repr([name]))).rename("\x1b[1m.onnx")
    Path("photos").mkdir()
    Path("photo.png").rename("photos/\x1b]0;a\x07.png")
    Path("photos/\x9b2J.jpg").write_text("no photo")

    assert detect("photos", "--model", model, "-o", "\x1b[H") == 1
    assert detect("photos/\x1b]0;a\x07.png", "--model", model) == 0

    printed = "".join(capsys.readouterr())
    assert printed.replace("\n", "").isprintable()
    assert printed.count(r"\x1b[2J[red]:cat:\n\u202e") == 2
    assert results()[0]["category_name"] == name


def test_file_names_need_not_be_utf8(capsys):
    name = os.fsdecode(b"caf\xe9")
    Path(name).mkdir()
    photo = Path("photo.png").rename(f"{name}/{name}.png")
    model = Path(one_box_model()).rename(f"{name}/{name}.onnx")

    assert detect(name, "--model", model, "-o", f"{name}/found") == 0

    assert [each["file_name"] for each in results(f"{name}/found/detections.json")] == [str(photo)]
    assert len(list(Path(name, "found").glob("*.detected.jpg"))) == 1
    assert r"caf\xe9/caf\xe9.png" in capsys.readouterr().out
    assert detect(photo, "--model", photo) == 1
    printed = capsys.readouterr().err
    assert r"caf\xe9.png as an ONNX model" in printed
    # onnxruntime 1.17 gives no reason for such a path.
    assert "Protobuf parsing failed" in printed or version("onnxruntime").startswith("1.17.")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["."], 0, "Found 1 object in 1 photo"),
        (["b.jpg"], 1, "b.jpg: it is empty"),
        (["photo.png", "--names", "b.jpg"], 1, "is empty"),
        (["photo.png", "--preset", "b.jpg"], 1, "b.jpg is not a preset file"),
        (["photo.png", "--model", "b.jpg"], 1, "b.jpg is a pipe"),
    ],
)
def test_a_fifo_does_not_hang(arguments, status, message):
    os.mkfifo("b.jpg")
    ended = python_process("-m", "foveal", "detect", "--model", one_box_model(), *arguments)
    assert ended.returncode == status
    assert message in ended.stdout + ended.stderr


def test_pipes_with_a_writer_are_read():
    def pipe(data):
        reader, writer = os.pipe()
        os.write(writer, data)
        os.close(writer)
        return f"/dev/fd/{reader}"

    photo = pipe(Path("photo.png").read_bytes())
    assert detect(photo, "--model", one_box_model(), "--names", pipe(b"cat")) == 0
    assert results()[0]["category_name"] == "cat"


def test_a_model_with_external_data():
    Path("models").mkdir()
    external = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(onnx.load(one_box_model()), "models/net.onnx", location="weights", **external)
    assert Path("models/weights").exists()
    assert detect("photo.png", "--model", "models/net.onnx") == 0
    assert results()[0]["bbox"] == [16, 8, 32, 16]


@pytest.mark.parametrize(("label", "flags"), [(15, []), (85, []), (15, ["--preset", "own.json"])])
def test_without_a_class_count_there_are_no_names(label, flags):
    Path("own.json").write_text('{"head": "end_to_end", "size": 64}')
    assert detect("photo.png", "--model", one_box_model(label), *flags) == 0
    assert (results()[0]["category_id"], results()[0]["category_name"]) == (label, f"class {label}")


def test_heic_is_read_with_a_plugin():
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.open("photo.png")).save("phone.HEIC")
    assert detect("phone.HEIC", "--model", one_box_model()) == 0
    assert results()[0]["bbox"] == [16, 8, 32, 16]


def test_classes_are_filtered_before_the_limit(tmp_path, capsys):
    rows = np.float32([[[8, 20, 24, 28, 0.9 - label / 10, label] for label in range(3)]])
    model = constant_model([rows], end2end="True", names="['cat', 'dog', 'fox']")
    assert detect("photo.png", "--model", model, "--classes", "dgo") == 1
    assert "Did you mean 'dog'?" in capsys.readouterr().err
    assert not (tmp_path / "detections").exists()
    assert detect("photo.png", "--model", model, "--classes", "fox", 1, "--max-detections", 2) == 0
    assert [each["category_id"] for each in results()] == [1, 2]


@pytest.mark.parametrize(
    ("fields", "shape", "expected"),
    [
        ([10, 20, 0.25, np.nan, 20, 0.5], "[2, 3]", [20, 8, 0.25, 0, 0, 0]),
        ([10, 20, -4, 30.1234], "[2, 2]", [20, 8, 1, -8, 28.25, 1]),
    ],
)
def test_keypoints_are_triples_that_json_can_hold(fields, shape, expected):
    rows = np.float32([[[8, 20, 24, 28, 0.9, 0, *fields]]])
    model = constant_model([rows], end2end="True", kpt_shape=shape, names="['hand']")
    assert detect("photo.png", "--model", model) == 0
    assert [(each["category_id"], each["keypoints"]) for each in results()] == [(0, expected)]
