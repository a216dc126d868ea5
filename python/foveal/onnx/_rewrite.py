"""The rewriter. Importing it needs the `onnx` extra."""

from typing import Any

import onnx

from foveal.onnx._attention import replace_attention
from foveal.onnx._edits import apply
from foveal.onnx._library import DOMAIN, OPSET
from foveal.onnx._scopes import model_nodes, scopes
from foveal.onnx._standard_nodes import replace_standard_nodes


def _import_opset(importer: Any) -> None:
    found = [opset for opset in importer.opset_import if opset.domain == DOMAIN]
    for opset in found or [importer.opset_import.add(domain=DOMAIN)]:
        opset.version = OPSET


def rewrite(model: onnx.ModelProto) -> list[tuple[str, str]]:
    """Edits `model`, and returns the kind and the name of each node that it replaced."""
    # A model that onnxruntime saved imports each domain that the process had, at version 1000.
    has_ours = any(node.domain == DOMAIN for node in model_nodes(model))
    for opset in model.opset_import:
        if has_ours and opset.domain == DOMAIN and opset.version != OPSET:
            raise ValueError(f"model imports {DOMAIN} {opset.version}, and foveal writes {OPSET}")
    replaced = []
    for scope in scopes(model):
        found = replace_standard_nodes(scope) + replace_attention(scope)
        made = apply(scope, found)
        if made:
            _import_opset(model)
        if made and isinstance(scope.body, onnx.FunctionProto):
            _import_opset(scope.body)
        replaced += made
    return replaced
