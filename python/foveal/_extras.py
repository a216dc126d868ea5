"""Optional packages."""

import importlib
import json
import shlex
from importlib import metadata
from typing import Any


def _install_command(extra: str) -> str:
    """foveal is on no package index, so the command names the URL that it was installed from."""
    try:
        origin = json.loads(metadata.distribution("foveal").read_text("direct_url.json") or "")
        url = origin["url"]
    except (metadata.PackageNotFoundError, KeyError, ValueError):
        return f"In a clone of foveal, run: pip install '.[{extra}]'"
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    return f"Run: pip install {shlex.quote(f'foveal[{extra}] @ {url}')}"


def require(module: str, purpose: str, extra: str = "cli") -> Any:
    """Imports an optional module, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}. {_install_command(extra)}", name=error.name
        ) from error
