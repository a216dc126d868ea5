"""The C API is as it was released, and tests/cpp/released leaves out nothing of the C++ API."""

import re
from collections import Counter

import pytest

import c_api
from doc_examples import ROOT
from public_names import check_released

INCLUDE = ROOT / "include/foveal"


def code_of(*paths):
    text = "\n".join(path.read_text() for path in paths)
    return re.sub(r"//.*|/\*(?s:.*?)\*/", "", text)


def test_the_c_header():
    code = " ".join(code_of(INCLUDE / "c_api.h").split())
    functions = re.findall(r"FOVEAL_C_API ([\w *]+) (foveal_\w+)\((.*?)\);", code)
    assert len(functions) == code.count(" FOVEAL_C_API ") - code.count("define FOVEAL_C_API ")
    lines = re.findall(r"typedef .*?;|FOVEAL_\w+ = \d+", code)
    for result, name, parameters in functions:
        assert hasattr(c_api.library, name)
        types = re.sub(r" \w+(?=,|$)", "", parameters)
        lines.append(f"{name}({types}) -> {result}")
    check_released("c_header.txt", lines)


def test_the_c_operators():
    def declared(name, parameter):
        default = "" if parameter["required"] else f" = {parameter.get('default')!r}"
        return f"{name}: {parameter['kind']!r}{default}"

    lines = []
    for name, operator in c_api.Object("operators").read().items():
        parameters, outputs = operator["parameters"], operator["outputs"]
        lines.append(f"{name}(*, {', '.join(declared(*each) for each in parameters.items())})")
        lists = {key: each.get("choices", {}).values() for key, each in parameters.items()}
        lists |= {"result": outputs, "out": [key for key in outputs if outputs[key]["takes_out"]]}
        lines += [f"{name} {key} has {', '.join(words)}" for key, words in lists.items() if words]
    check_released("c_operators.txt", lines)


@pytest.fixture(scope="module")
def headers():
    """dlpack.h is optional, and the packaging checks compile it."""
    paths = {*INCLUDE.glob("*.h"), *INCLUDE.glob("sparse/*.h")}
    return code_of(*sorted(paths - {INCLUDE / "c_api.h", INCLUDE / "dlpack.h"}))


@pytest.fixture(scope="module")
def pins():
    return code_of(*(ROOT / "tests/cpp/released").glob("*.cc"))


def test_every_overload_is_pinned(headers, pins):
    declared = Counter(re.findall(r"^(?:FOVEAL_API|inline) [^(=;]*?(\w+)\(", headers, re.MULTILINE))
    pinned = Counter(re.findall(r"pin<[^;]*>\(\s*(?:[a-z]\w*::)?(\w+)\);", pins))
    pinned.update(2 * re.findall(r"PIN_BOTH\((?:\w+::)?(\w+),", pins))
    assert declared["nms"] >= 6
    assert not declared - pinned


def test_every_enumerator_is_pinned(headers, pins):
    bodies = " ".join(re.findall(r"enum class [^{]*{(.*?)}", headers, re.DOTALL))
    declared = set(re.findall(r"[A-Z]\w+", bodies))
    assert "MaxCorner" in declared
    assert not declared - set(re.findall(r"\w+", pins))


def test_every_member_is_pinned(headers, pins):
    """A field counts where a variable of its struct uses it, and a function by its name."""
    types = re.findall(r"(?ms)^(?:struct|class) (?:FOVEAL_API )?(\w+)[^;{]*{(.*?)^};", headers)
    declared, missing = set(), set()
    for name, body in types:
        public = re.sub(r"(?s) (private|protected):.*|(?<=\w)\n {6}(?=\w+;)", " ", body)
        spelling = "View" if name == "BasicView" else name
        variables = re.findall(rf"\b{spelling}(?:<\w+>)? (\w+)(?:;|{{| =)", pins)
        owner = "|".join([rf"\b{spelling}(?:{{}}|\(.*?\))", *(rf"\b{each}" for each in variables)])
        fields = re.findall(r"(?m)^  (?!using|static|friend)\w[^(=;{]* (\w+)(?:;| =|{)", public)
        functions = re.findall(r"(?m)^  \w[^(=;{]* (?!operator)([a-z_]+)\(", public)
        patterns = {each: rf"(?:{owner})\.{each}\b" for each in fields}
        patterns |= {each: rf"\b{each}\b" for each in functions}
        declared |= {f"{name}::{each}" for each in patterns}
        missing |= {f"{name}::{each}" for each in patterns if not re.search(patterns[each], pins)}
    assert {"ConvOptions::relu", "ScoredIndices::indices", "Tensor::owner"} <= declared
    assert not missing
