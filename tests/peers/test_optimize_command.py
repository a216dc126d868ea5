"""`foveal optimize`."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from PIL import Image

from detect_command import detect, in_empty_folder, results  # noqa: F401
from foveal.cli import _command_optimize, main
from foveal.cli._comparison import difference, read_samples, try_model
from onnx_operator import model_session
from rewritten import IS_THOROUGH, assert_same, foveal_nodes, op_types, run

SAMPLES = {"rois": np.float32([[0, 0, 9, 9], [3, 4, 15, 8]])}


def pooling():
    model = parser.parse_model("""<ir_version: 8, opset_import: ["": 16]>
    g (float[R, 4] rois) => (float[R, 4, 2, 2] out) {
        pooled = RoiAlign<output_height = 2, output_width = 2>(x, rois, images)
        scale = Constant<value = float[1] {0}>()
        out = MatMul(pooled, mix)
    }""")
    rng = np.random.default_rng(0)
    arrays = {"x": rng.random((1, 4, 16, 16), np.float32), "images": np.zeros(2, np.int64)}
    arrays["mix"] = rng.random((2, 2), np.float32)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    model.graph.node[1].attribute[0].t.CopyFrom(numpy_helper.from_array(np.arange(300.0)))
    return model


def save_with_data(path="in.onnx", location="in.data", model=None):
    options = {"size_threshold": 0, "convert_attribute": True, "location": location}
    onnx.save(model or pooling(), path, save_as_external_data=True, **options)


def optimize(*arguments):
    return main(["optimize", *map(str, arguments)])


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(capsys, message, *arguments):
    before = files()
    assert optimize(*arguments) == 1
    assert message in capsys.readouterr().err
    assert files() == before


@pytest.fixture(autouse=True)
def inputs(in_empty_folder):  # noqa: F811
    onnx.save(pooling(), "in.onnx")
    np.savez("samples.npz", **SAMPLES)


def test_it_tells_what_it_replaced_and_compares(capsys):
    model = pooling()
    model.graph.node[0].name = "pool\x1b[2J\n%s{}"
    onnx.save(model, "in.onnx")
    assert optimize("in.onnx", "-o", "out.onnx", "--inputs", "samples.npz") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == ["replaced: 1 RoiAlign", r"  RoiAlign: pool\x1b[2J\n%s{}", "outputs:"]
    assert [line.split()[0] for line in lines[3:]] == ["out:", "time:", "written:"]
    assert_same(run(onnx.load("out.onnx"), SAMPLES), run(model, SAMPLES))

    assert optimize("out.onnx", "-o", "again.onnx", "--inputs", "samples.npz") == 0
    assert capsys.readouterr().out.startswith("replaced: nothing\noutputs:\n  out: equal\n")
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()


def test_it_tells_what_it_left(capsys):
    model = pooling()
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("spatial_scale", 0.0))
    onnx.save(model, "in.onnx")
    assert optimize("in.onnx", "-o", "out.onnx") == 0
    assert capsys.readouterr().out.startswith("replaced: nothing\nleft:     1 RoiAlign\n")


def test_nothing_is_written_if_the_outputs_differ(capsys):
    model = pooling()
    # onnxruntime multiplies this pixel by the zero weight of a sample outside the map.
    x = numpy_helper.to_array(model.graph.initializer[0]).copy()
    x[0, 0, 0, 0] = np.nan
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(x, "x"))
    save_with_data(model=model)
    np.savez("samples.npz", rois=SAMPLES["rois"] + 100)
    Path("out.onnx").write_text("earlier")
    assert_refused(
        capsys, "nothing was written", "in.onnx", "-o", "out.onnx", "--inputs", "samples.npz"
    )


def test_differences():
    x = np.float32([100, 0, -200, np.nan, np.inf])
    assert difference(x, x) == difference([x, x], [x, x]) == difference(x[:0], x[:0]) == 0
    assert difference(x, x + np.float32([0, 1, 0, 0, 0])) == pytest.approx(0.01)
    assert difference(x, x - np.float32([0, 0, 10, 0, 0])) == pytest.approx(0.05)
    assert difference(np.float16([1]), np.float16([1.001])) == 0
    unlike = [
        (x, x[:3]),
        (x, -x),
        (x[1:2], x[:1]),
        ([x], []),
        (np.array([10**6]), np.array([10**6 + 1])),
    ]
    assert [difference(*pair) for pair in unlike] == [np.inf] * 5


def test_external_data_is_copied_and_no_data_file_is_replaced():
    save_with_data()
    Path("elsewhere").mkdir()
    Path("elsewhere/out.onnx.data").write_text("another model's")
    before = files()
    for _ in range(2):
        assert optimize("in.onnx", "-o", "elsewhere/out.onnx", "--inputs", "samples.npz") == 0
    assert before.items() <= files().items()
    assert {path.name for path in files().keys() - before} == {"out.onnx", "out.onnx.2.data"}
    Path("in.data").unlink()
    result = onnx.load("elsewhere/out.onnx")
    assert_same(run(result, SAMPLES), run(pooling(), SAMPLES))
    assert numpy_helper.to_array(result.graph.node[1].attribute[0].t).tolist() == [*range(300)]


def test_a_model_in_a_download_cache():
    Path("blobs").mkdir()
    save_with_data("blobs/1", "in.data")
    Path("blobs/in.data").rename("blobs/2")
    Path("snapshot").mkdir()
    Path("snapshot/in.onnx").symlink_to("../blobs/1")
    Path("snapshot/in.data").symlink_to("../blobs/2")
    assert optimize("snapshot/in.onnx", "-o", "out.onnx") == 0
    assert_same(run(onnx.load("out.onnx"), SAMPLES), run(pooling(), SAMPLES))


@pytest.mark.skipif(not IS_THOROUGH, reason="make test-exports runs it")
def test_data_of_over_2_gib():
    model, count = pooling(), 2**29 + 1000
    big = model.graph.initializer.add(name="big", dims=[count], data_type=1, data_location=1)
    big.external_data.add(key="location", value="in.data")
    with Path("in.data").open("wb") as file:
        file.seek(4 * count - 4)
        file.write(np.float32(7).tobytes())
    model.graph.initializer.append(numpy_helper.from_array(np.array(-1), "last"))
    model.graph.node.append(onnx.helper.make_node("Gather", ["big", "last"], ["seven"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("seven", 1, []))
    onnx.save(model, "in.onnx")
    assert optimize("in.onnx", "-o", "out.onnx", "--inputs", "samples.npz") == 0
    result = onnx.load("out.onnx", load_external_data=False)
    assert foveal_nodes(result) == {"OnnxRoiAlign": 1}
    assert model_session(result).run(["seven"], SAMPLES) == [7]
    Path("out.onnx.data").unlink()


@pytest.mark.parametrize("target", ["in.onnx", "in.data", "samples.npz"])
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_an_input_is_never_overwritten(target, link, capsys):
    save_with_data()
    if link:
        link(target, "link")
    output = "link" if link else target
    assert_refused(capsys, "--output must not", "in.onnx", "-o", output, "--inputs", "samples.npz")


def test_the_data_of_the_input_may_have_the_name_that_the_output_would_use():
    save_with_data(location="out.onnx.data")
    before = files()
    assert optimize("in.onnx", "-o", "out.onnx") == 0
    assert before.items() <= files().items()
    assert_same(run(onnx.load("out.onnx"), SAMPLES), run(pooling(), SAMPLES))


def test_an_interrupted_run_leaves_nothing(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    save_with_data()
    before = files()
    monkeypatch.setattr(_command_optimize, "_compare", interrupt)
    assert optimize("in.onnx", "-o", "out.onnx", "--inputs", "samples.npz") == 130
    assert files() == before


def test_a_terminated_run_leaves_nothing(monkeypatch):
    save_with_data()
    before = files()
    monkeypatch.setattr(
        _command_optimize, "_compare", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    with pytest.raises(SystemExit, match="143"):
        optimize("in.onnx", "-o", "out.onnx", "--inputs", "samples.npz")
    assert files() == before


def test_samples_may_be_big_endian():
    np.savez("samples.npz", rois=SAMPLES["rois"].astype(">f4"))
    trial = try_model(Path("in.onnx"), "it", read_samples(Path("samples.npz")))
    assert_same(trial.outputs.values(), run(pooling(), SAMPLES))


def test_bad_files(capsys):
    Path("empty").touch()
    Path("half").write_bytes(Path("in.onnx").read_bytes()[:999])
    model = pooling()
    model.ClearField("opset_import")
    onnx.save(model, "most")
    for name in ("empty", "half", "most", "photo.png", "samples.npz"):
        assert_refused(capsys, f"{name} is not an ONNX model", name, "-o", "out.onnx")
    assert_refused(capsys, "No such file", "absent.onnx", "-o", "out.onnx")
    Path("latin").write_bytes(Path("in.onnx").read_bytes().replace(b"pooled", b"pool\xe9d"))
    assert_refused(capsys, r"'pool\xe9d' is not UTF-8", "latin", "-o", "out.onnx")
    assert_refused(capsys, "must not end in .ort", "in.onnx", "-o", "out.ort")
    os.mkfifo("pipe")
    for name in (".", "absent/out.onnx", "pipe"):
        assert_refused(capsys, "--output must be a file", "in.onnx", "-o", name)

    compare = ("in.onnx", "-o", "out.onnx", "--inputs")
    assert_refused(capsys, "numpy.savez", *compare, "photo.png")
    assert_refused(capsys, "--tolerance", *compare, "samples.npz", "--tolerance", "nan")
    np.savez("samples.npz", SAMPLES["rois"])
    assert_refused(capsys, "rois", *compare, "samples.npz")
    np.savez("samples.npz", rois=np.zeros((2, 4)))
    assert_refused(capsys, "rois must be float32, got float64", *compare, "samples.npz")
    np.savez("samples.npz", rois=np.array([print]))
    assert_refused(capsys, "allow_pickle=False", *compare, "samples.npz")


def test_bad_external_data(capsys):
    save_with_data()
    os.truncate("in.data", 100)
    assert_refused(capsys, "lacks a tensor", "in.onnx", "-o", "out.onnx")
    Path("folder").mkdir()
    Path("in.onnx").rename("folder/in.onnx")
    assert_refused(capsys, "is missing", "folder/in.onnx", "-o", "out.onnx")
    Path("folder/in.data").symlink_to("../samples.npz")
    assert_refused(capsys, "must be in its folder", "folder/in.onnx", "-o", "out.onnx")


def test_a_missing_package_is_named_with_the_extra(monkeypatch, capsys):
    for name in ("foveal.onnx._rewrite", "foveal.onnx._attention"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "onnx_ir", None)
    assert optimize("in.onnx", "-o", "out.onnx") == 1
    message = capsys.readouterr().err
    assert "needs onnx_ir" in message
    assert "[onnx]" in message


def test_foveal_detect_runs_an_optimized_model():
    from ultralytics_exports import SIZE, blocks, export

    path = export("yolo11n", nms=True)
    Image.fromarray(blocks(*SIZE)).save("photo.png")
    assert optimize(path, "-o", "out.onnx") == 0
    assert op_types(onnx.load("out.onnx"))["OnnxNonMaxSuppression"] == 1
    assert detect("photo.png", "--model", path) == 0
    expected = results()
    assert detect("photo.png", "--model", "out.onnx") == 0
    assert results() == expected != []
