"""Models from a stand-in for the Hugging Face hub, through its real client."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import onnx
import pytest

from detect_command import in_empty_folder, one_box_model, results  # noqa: F401
from environment import python_process

COMMIT = "1" * 40


class Repository(BaseHTTPRequestHandler):
    """Serves the folder `repository` as owner/yolo."""

    def do_GET(self):
        route = self.path.partition("?")[0]
        file = Path("repository", route.removeprefix("/owner/yolo/resolve/main/").lstrip("/"))
        status, body = 200, b""
        if route == "/api/models/owner/yolo":
            paths = [path for path in Path("repository").rglob("*") if path.is_file()]
            files = [{"rfilename": str(path.relative_to("repository"))} for path in paths]
            body = json.dumps({"id": "owner/yolo", "sha": COMMIT, "siblings": files}).encode()
        elif file.is_file():
            body = file.read_bytes()
        else:
            status = 404
        self.send_response(status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    Path("repository/onnx").mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Repository) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def run(model):
    """The client reads its settings when it is imported, so each run is a process."""
    return python_process("-m", "foveal", "detect", "photo.png", "--model", model)


def label_from(model):
    ended = run(model)
    assert ended.returncode == 0, ended.stderr
    return results()[0]["category_id"]


def test_a_repository_gives_its_original_model_or_the_named_one(hub):
    Path(one_box_model(1)).rename("repository/net.onnx")
    Path(one_box_model(2)).rename("repository/net_int8.onnx")
    assert label_from("owner/yolo") == 1
    assert label_from("owner/yolo:net_int8.onnx") == 2


def test_external_data_is_fetched_and_the_cache_serves_offline(hub, monkeypatch):
    external = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    model = onnx.load(one_box_model(3, location="not a file"))
    onnx.save(model, "repository/onnx/net.onnx", location="w" * 130, **external)
    Path("repository/onnx/unused.bin").touch()

    assert label_from("owner/yolo") == 3
    assert not list(Path("cache").rglob("unused.bin"))
    hub.shutdown()
    hub.server_close()
    assert label_from("owner/yolo") == 3
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert label_from("owner/yolo") == 3
    assert label_from("owner/yolo:onnx/net.onnx") == 3
    assert "Hugging Face did not serve it" in run("owner/other").stderr


@pytest.mark.parametrize(
    ("model", "files", "message"),
    [
        ("owner/yolo", ["s.onnx", "m.onnx"], "several models: m.onnx, s.onnx"),
        ("owner/yolo", ["weights.pt"], "no .onnx file"),
        ("owner/other", [], "did not serve it"),
        ("models/absent.onnx", [], "no model file models/absent.onnx"),
    ],
)
def test_a_model_that_cannot_be_had_says_why(hub, model, files, message):
    for file in files:
        Path("repository", file).touch()
    ended = run(model)
    assert ended.returncode == 1
    assert message in ended.stderr
