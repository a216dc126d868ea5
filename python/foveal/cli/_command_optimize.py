import argparse
import math
from collections import Counter
from pathlib import Path
from typing import Any

from foveal.cli._comparison import Trial, difference, read_samples, try_model
from foveal.cli._signals import exit_on_sigterm
from foveal.cli._text import printable
from foveal.onnx._optimize import rewriter

#: The nodes that could have been replaced.
_CANDIDATES = ("RoiAlign", "NonMaxSuppression", "DeformConv", "GridSample")


def add_command(commands: Any) -> None:
    summary = "replace an ONNX model's RoIAlign, NMS and deformable operators with foveal's"
    parser = commands.add_parser("optimize", help=summary, description=summary)
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("model", type=Path, help="an .onnx file")
    add("-o", "--output", type=Path, required=True, help="the new .onnx file")
    add(
        "--inputs",
        type=Path,
        metavar="NPZ",
        help="an array for each input of the model: compares the outputs and the times",
    )
    add(
        "--tolerance",
        type=float,
        default=1e-3,
        help="the largest relative difference of an output (default: %(default)s)",
    )


def _check_output(output: Path, source: Any, samples: Path | None) -> None:
    if source.is_in(output) or (samples and output.exists() and output.samefile(samples)):
        raise ValueError(f"--output must not be the model, its data or its inputs, got {output}")
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise ValueError(f"--output must be a file in a folder that exists, got {output}")
    if output.suffix.lower() == ".ort":  # onnxruntime would read it as that other format.
        raise ValueError(f"--output must not end in .ort, since it is an ONNX file, got {output}")


def _report(model: Any, replaced: list[tuple[str, str]]) -> None:
    from foveal.onnx._scopes import model_nodes

    def counted(kinds: Any) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in Counter(kinds).items())

    print(f"replaced: {counted(kind for kind, _ in replaced) or 'nothing'}")
    for kind, name in replaced:
        print(f"  {kind}: {printable(name)}")
    if left := counted(node.op_type for node in model_nodes(model) if node.op_type in _CANDIDATES):
        print(f"left:     {left}")


def _compare(before: Trial, after: Trial, tolerance: float) -> None:
    print("outputs:")
    errors = {name: difference(old, after.outputs[name]) for name, old in before.outputs.items()}
    for name, error in errors.items():
        verdict = {0: "equal", math.inf: "different"}.get(error, f"differs by {error:.1e}")
        print(f"  {printable(name)}: {verdict}")
    times = (f"{trial.seconds * 1e3:.3f} ms" for trial in (before, after))
    print(
        "time:     {} before, {} after".format(*times), f"({before.seconds / after.seconds:.2f}x)"
    )
    if max(errors.values()) > tolerance:
        raise ValueError(
            f"the outputs differ by more than --tolerance {tolerance:g}, so nothing was written"
        )


def run(options: argparse.Namespace) -> int:
    rewrite = rewriter("foveal optimize")
    from foveal.onnx._model_file import ModelFile

    if not options.tolerance >= 0:
        raise ValueError(f"--tolerance must not be negative, got {options.tolerance}")
    source = ModelFile(options.model)
    samples = options.inputs and read_samples(options.inputs)
    _check_output(options.output, source, options.inputs)
    before = options.inputs and try_model(options.model, options.model, samples)

    _report(source.model, rewrite(source.model))
    with exit_on_sigterm(), source.saving(options.output) as (written, data):
        if before:
            _compare(before, try_model(written, "the new model", samples), options.tolerance)
    print(f"written:  {printable(options.output)}" + (f", {printable(data)}" if data else ""))
    return 0
