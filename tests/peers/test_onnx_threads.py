"""The onnxruntime plug-in uses the threads of its session."""

import numpy as np
import onnx
import pytest

import foveal.onnx
from environment import run_python
from onnx_graphs import Graph

THREADS = """
import os, sys, numpy, onnxruntime

def nanoseconds_by_thread():
    tasks = [f"/proc/self/task/{task}" for task in os.listdir("/proc/self/task")]
    return {task: int(open(f"{task}/schedstat").read().split()[0]) for task in tasks}

plugin, model, threads = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(plugin)
options.intra_op_num_threads = int(threads)
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session = onnxruntime.InferenceSession(model, options)
before = nanoseconds_by_thread()
for _ in range(5000):
    session.run(None, {"input0": numpy.ones((2000, 4), "f")})
    after = nanoseconds_by_thread()
    busy = sum(after[task] > before[task] + 10**7 for task in before)
    if busy >= int(threads):
        break
print(len(after) - len(before), busy, "foveal" in sys.modules)
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_a_node_runs_on_the_threads_of_its_session_and_starts_none(threads, tmp_path):
    graph = Graph(lambda array: [None, 4])
    outputs = graph.node("BoxIou", [graph.input(np.ones((3, 4), "f"))] * 2, [np.float32])
    onnx.save(graph.model(outputs), tmp_path / "iou.onnx")
    arguments = foveal.onnx.library_path(), tmp_path / "iou.onnx", str(threads)
    report = run_python("-c", THREADS, *arguments, FOVEAL_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1")
    assert report.split() == ["0", str(threads), "False"]


SCRATCH = """
import sys, numpy, onnxruntime

def kibibytes():
    return int(open("/proc/self/status").read().split("VmSize:")[1].split()[0])

options = onnxruntime.SessionOptions()
options.register_custom_ops_library(sys.argv[1])
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[2], options)
feeds = {x.name: numpy.zeros(x.shape, "f") for x in session.get_inputs()}
feeds["input1"][:, 3:] = 99
before = kibibytes()
session.run(None, feeds)
print(kibibytes() - before)
"""


def test_a_node_takes_no_scratch_for_threads_that_its_session_lacks(tmp_path):
    graph = Graph()
    values = [graph.input(np.zeros(shape, "f")) for shape in [(1, 128, 100, 100), (300, 5)]]
    outputs = graph.node("RoiPool", values, [np.float32], output_size=7)
    onnx.save(graph.model(outputs), tmp_path / "pool.onnx")
    arguments = "-c", SCRATCH, foveal.onnx.library_path(), tmp_path / "pool.onnx"
    small, large = (int(run_python(*arguments, FOVEAL_NUM_THREADS=cpus)) for cpus in ("1", "128"))
    assert large < small + 1024
