"""The examples of the README and the docs, apart from those in tests/peers, and the demo."""

import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

import foveal as fv
from doc_examples import EXAMPLES, ROOT, for_each, for_each_that_needs
from environment import absence_of, run_python
from foveal.cli._command_run import split
from foveal.cli._main import make_parser
from public_names import RELEASED


def in_language(language):
    return [each for each in EXAMPLES if each.language == language and not each.is_runnable]


@for_each_that_needs("nothing", "opencl")
def test_an_example_does_what_it_says(example, in_tmp_path):
    if example.needs == "opencl" and (reason := absence_of("opencl")):
        pytest.skip(reason)
    example.run()


@for_each(in_language("sh"))
def test_a_command_that_builds_names_what_exists(example):
    """These take minutes. `.ci/run` has the make targets, and scripts/check-*.sh the rest."""
    command = re.sub(r"^(\w+=\S* )*", "", example.code)
    program, *arguments = shlex.split(command, comments=True)
    if program == "make":
        targets = re.findall(r"^([\w -]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert {word for word in arguments if "=" not in word} <= set(" ".join(targets).split())
    elif program == "pip":
        for extra in re.findall(r"\w+", ",".join(re.findall(r"\[(.*?)\]", command))):
            assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
    elif program == "foveal":
        assert make_parser().parse_args(split(arguments)[0]).command == "run"
    elif program == "cmake":
        scripts = [ROOT / "CMakeLists.txt", *(ROOT / "cmake").glob("*.cmake")]
        for option in re.findall(r"-D(FOVEAL_\w+)", command):
            assert any(option in script.read_text() for script in scripts)
        for folder in re.findall(r"-S (\S+)", command):
            assert (ROOT / folder / "CMakeLists.txt").is_file()
    elif built := re.fullmatch(r"build-(\w+)/(\w+)", program):
        project = ROOT / "examples" / built[1] / "CMakeLists.txt"
        assert f"add_executable({built[2]} " in project.read_text()
    else:
        assert (ROOT / (arguments[0] if program == "python" else program)).is_file()


@for_each(in_language("cmake"))
def test_a_cmake_example_is_part_of_the_project_that_the_packaging_check_builds(example):
    lists = (ROOT / "tests/packaging/consumer").rglob("CMakeLists.txt")
    project = "".join(path.read_text() for path in lists)
    for line in example.code.splitlines():
        assert line.partition("#")[0].strip().replace("(app ", "(consumer ") in project


@for_each(in_language("json"))
def test_a_json_example_has_the_keys_of_foveal_detect(example):
    (result,) = json.loads((RELEASED / "detections.json").read_text())
    assert list(json.loads(example.code)) == list(result)


def test_the_quoted_refusal_is_the_real_one():
    (example,) = (each for each in in_language("text") if each.location.startswith("detection.md"))
    with pytest.raises(ValueError, match=f"^{re.escape(' '.join(example.code.split()))}$"):
        fv.yolo.postprocess(np.zeros((1, 3549, 85)), fv.yolo.preset("yolov5", size=416))


def test_no_example_is_of_a_kind_that_no_test_takes():
    languages = {"python", "sh", "c", "cpp", "cmake", "json", "text"}
    assert {each.language for each in EXAMPLES} <= languages
    # One has a test above, and the other in tests/peers/test_detect_recognition.py.
    pages = [each.location.partition(":")[0] for each in in_language("text")]
    assert pages == ["detect-command.md", "detection.md"]
    # tests/c_api/CMakeLists.txt builds and runs it.
    assert [each.location.partition(":")[0] for each in in_language("c")] == ["c-api.md"]
    # examples/CMakeLists.txt builds and runs the first, and the next test has the second.
    pages = [each.location.partition(":")[0] for each in in_language("cpp")]
    assert pages == ["README.md", "architecture.md"]


def test_the_recipe_shows_a_real_operator_and_all_of_its_source():
    assert in_language("cpp")[1].code in (ROOT / "src/ops/boxes/transforms.cc").read_text()
    recipe = (ROOT / "docs/architecture.md").read_text().partition("## Adding an operator")[2]
    listed = {ROOT / name for name in re.findall(r"^\| `(\S+\.\w+)` \|", recipe, re.MULTILINE)}
    patterns = ["include/**/*.h", "src/**/*.*", "bindings/**/*.cc", "python/foveal/_*.py"]
    source = {path for pattern in [*patterns, "tests/cases/*.*"] for path in ROOT.glob(pattern)}
    named = {path for path in source | listed if re.search("(?i)box_?convert", path.read_text())}
    # A GPU kernel is an optional step.
    assert {path for path in named if not path.is_relative_to(ROOT / "src/backends/gpu")} == listed


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in titles]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"


def test_the_demo_finds_the_motorcycle(tmp_path):
    report = run_python(ROOT / "examples/demo/demo.py", "--output", tmp_path / "demo.png")
    box = re.search(r"motorcycle 0\.\d+ at \((\d+), (\d+), (\d+), (\d+)\)", report).groups()
    assert list(map(int, box)) == pytest.approx([110, 64, 710, 446], abs=4)
    assert re.search(r"rotated.nms .* \(5,\)\n +ocr.find_lines .* \(5, 5\)", report)  # Five lines.
    assert "backend cpu (" in report
    assert Image.open(tmp_path / "demo.png").width > 1000
