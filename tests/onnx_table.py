"""Writes the table of nodes in docs/onnx.md, from the operators' descriptions."""

import re
from pathlib import Path

from cases import OPERATORS
from foveal import _core
from foveal.onnx._nodes import op_type_of

#: The operators that the plug-in has a node of.
DESCRIBED = [name for name, op in OPERATORS.items() if op.has_plan and "_backward" not in name]

PAGE = Path(__file__).resolve().parents[1] / "docs/onnx.md"
HEADER = "| Node | Inputs | Attributes | Outputs |\n|---|---|---|---|\n"
TABLE = re.compile(re.escape(HEADER) + r"(\|.*\n)*")


def parameters_of(operator):
    """Each parameter's annotation, by its name."""
    signature = getattr(_core, operator.replace(".", "_")).__doc__.partition(") -> ")[0]
    return dict(re.findall(r"(\w+): (.*?)(?=, \w+: |$)", signature))


def row_of(operator):
    inputs, attributes = [], []
    for name, annotation in parameters_of(operator).items():
        if name in ("out", "backend", "channels_last"):
            continue
        if annotation.startswith("Tensor"):
            inputs += [f"{name}.coords", f"{name}.values", f"{name}.shape"]
        elif annotation.startswith("Ragged"):
            inputs += [name, f"[{name}.offsets]"]
        elif annotation.startswith("Sequence[Array"):
            inputs.append(f"{name}...")
        elif annotation.startswith(("Array", "Rulebook")):
            inputs.append(f"[{name}]" if annotation.endswith("None") else name)
        else:
            attributes.append(name)
    outputs = OPERATORS[operator].output_names.split()
    cells = [f"`{op_type_of(operator)}`", *map(", ".join, (inputs, attributes, outputs))]
    return f"| {' | '.join(cells)} |\n"


def table():
    return HEADER + "".join(map(row_of, DESCRIBED))


if __name__ == "__main__":
    page = PAGE.read_text()
    PAGE.write_text(page.replace(TABLE.search(page)[0], table()))
