"""What `foveal detect` reads: folders, class names and its arguments."""

import sys
from pathlib import Path

import pytest

from foveal.cli import _coco, main
from foveal.cli._class_names import chosen_classes, names_in_metadata, read_names
from foveal.cli._folders import find_photos


def test_folders_are_searched_and_no_picture_takes_a_used_name(tmp_path):
    names = ["a.JPG", "a.png", "b.png", "b.detected.jpg", "été 1/c.webp", "._a.jpg", "notes.txt"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    given = [tmp_path, tmp_path / "a.png", tmp_path / "b.detected.jpg"]

    photos = find_photos(given, tmp_path, pytest.fail)

    assert [(p.path.name, p.drawn.relative_to(tmp_path).as_posix()) for p in photos] == [
        ("a.JPG", "a.detected.jpg"),
        ("a.png", "a-2.detected.jpg"),
        ("b.png", "b-2.detected.jpg"),
        ("c.webp", "été 1/c.detected.jpg"),
        ("b.detected.jpg", "b.detected.detected.jpg"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"cat\nch\xc3\xa8vre noire",
        b"\xef\xbb\xbfcat \r\n\r\n\tch\xc3\xa8vre noire\r\n\r\n",
        b"cat\rch\xc3\xa8vre noire\r",
        b"0: cat\n1: ch\xc3\xa8vre noire\n",
        b"0 cat\n1\tch\xc3\xa8vre noire\n",
    ],
)
def test_names_as_people_save_them(tmp_path, content):
    (tmp_path / "names").write_bytes(content)
    assert read_names(tmp_path / "names") == ["cat", "chèvre noire"]


def test_numbers_that_are_not_indices_stay_in_names(tmp_path):
    (tmp_path / "names").write_text("0 km/h\n30 km/h\n")
    assert read_names(tmp_path / "names") == ["0 km/h", "30 km/h"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("chèvre".encode("cp1252"), "saved as UTF-8"),
        ("cat".encode("utf-16"), "saved as UTF-8"),
        ("cat".encode("utf-16-le"), "saved as UTF-8"),
        (b'["cat", "dog"]', "JSON or YAML"),
        (b"nc: 1\nnames:\n  0: cat", "JSON or YAML"),
        (b" \n", "is empty"),
    ],
)
def test_other_files_of_names_are_refused(tmp_path, content, message):
    (tmp_path / "names").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_names(tmp_path / "names")


def test_names_in_metadata_go_by_their_index():
    assert names_in_metadata({"1": "b", 0: "a"}) == ["a", "b"]
    with pytest.raises(ValueError, match="not numbered"):
        names_in_metadata({1: "a", 2: "b"})


@pytest.mark.parametrize(
    ("words", "names", "expected"),
    [
        (["car", "0"], _coco.NAMES, [0, 2]),
        (["Person, traffic_light,79,", "person"], _coco.NAMES, [0, 9, 79]),
        (["1", "0"], ["1", "2", "0"], [0, 2]),
        (["nut, hex"], ["nut", "hex", "nut, hex"], [2]),
        (["A"], ["a", "A"], [1]),
        (["crane"], ["crane", "cat", "crane"], [0, 2]),
        (["7"], [], [7]),
    ],
)
def test_classes_are_chosen_by_name_or_number(words, names, expected):
    assert chosen_classes(words, names, len(names) or 10) == expected


@pytest.mark.parametrize(
    ("word", "names", "message"),
    [
        ("car,persn", _coco.NAMES, "no class 'persn'. Did you mean 'person'"),
        ("table", _coco.NAMES, "'dining table'"),
        ("unicorn", ["cat", "dog"], "It has cat, dog"),
        (",", ["cat", "dog"], "no class ','"),
        ("80", _coco.NAMES, "from 0 to 79, got 80"),
        ("-1", _coco.NAMES, "from 0 to 79, got -1"),
        ("cat", [], "pass --names"),
    ],
)
def test_an_unknown_class_is_refused(word, names, message):
    with pytest.raises(ValueError, match=message):
        chosen_classes([word], names, len(names) or 10)


def test_coco_is_known_in_any_spelling_and_order():
    spellings = ["motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor"]
    darknet = dict(zip((3, 4, 57, 58, 60, 62), spellings, strict=True))
    names = [darknet.get(i, name) for i, name in enumerate(_coco.NAMES)]
    ids = _coco.category_ids(names)
    assert [ids[i] for i in (0, 3, 4, 57, 58, 60, 62, 79)] == [1, 4, 5, 63, 64, 67, 72, 90]
    assert _coco.category_ids([name.replace(" ", "_").title() for name in names]) == ids
    assert _coco.category_ids(names[::-1]) == ids[::-1]
    assert _coco.category_ids(["forklift", *names[1:]]) == []
    assert _coco.category_ids([*names, "person"]) == []


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["000042.jpg", "7.png"], [42, 7]),
        (["COCO_val2014_000000000042.jpg", "COCO_val2014_000000000073.jpg"], [42, 73]),
        (["a/7.jpg", "b/007.jpg"], [1, 2]),
        (["2.jpg", "cover.jpg"], [1, 2]),
    ],
)
def test_image_ids(names, expected):
    assert _coco.image_ids(list(map(Path, names))) == expected


def test_without_a_model_it_says_where_to_get_one(capsys):
    assert main(["detect", "photo.jpg"]) == 1
    assert "Megvii-BaseDetection/YOLOX" in capsys.readouterr().err


def test_a_missing_extra_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(["detect", "photo.jpg", "--model", "model.onnx"]) == 1
    printed = capsys.readouterr().err
    assert printed.startswith("foveal detect: needs onnxruntime")
    assert "pip install '.[cli]'" in printed
