"""What `foveal run` adds to each Python process: a patch follows the import of its library.

Python imports this from PYTHONPATH at startup. It must not import foveal yet, and with it NumPy,
which reads variables that the program may still set.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_FOLDER = Path(__file__).parent


def _apply(library: str) -> bool:
    """From its own module, since `foveal.torch` may be in the middle of importing torchvision."""
    try:
        getattr(importlib.import_module(f"foveal.torch._{library}"), f"patch_{library}")()
    except Exception as error:  # The program may well run without it.
        print(f"foveal run: {library} is not patched: {error!r}", file=sys.stderr)
        return False
    return True


def _is_watched(name: str) -> bool:
    is_model = name.startswith("transformers.models.") and ".modeling_" in name
    return is_model or name in ("torchvision", "mmcv")


def _on_import(module: ModuleType) -> None:
    """transformers is patched anew for each model, whose import may predate the first patch."""
    library = module.__name__.partition(".")[0]
    if "torch" in sys.modules:
        _apply(library)


def _spconv_runs_on_a_gpu() -> bool:
    """Whether the installed one does. If not, nothing of it stays imported."""
    with contextlib.suppress(Exception):  # It may be absent, or broken in any way.
        torch = importlib.import_module("torch")
        # Unlike `is_available`, this leaves the driver alone, so the program can still fork.
        if torch.version.cuda and torch.cuda.device_count():
            importlib.import_module("spconv.pytorch")
            if not importlib.import_module("spconv.cppconstants").CPU_ONLY_BUILD:
                return True
    for name in sys.modules.copy():
        if name.partition(".")[0] == "spconv":
            del sys.modules[name]
    return False


class _SpconvFinder:
    """Finds a package of `patch_spconv`, until one is loaded. Only that imports torch."""

    _is_spent = False

    def __init__(self, package: str) -> None:
        self._package = package

    def find_spec(self, name: str, *_where: Any) -> ModuleSpec | None:
        if name != self._package or self._is_spent:
            return None
        # Programs import what they find, and a child's environment may lack these.
        if not all(sys.modules.get(n) or importlib.util.find_spec(n) for n in ("torch", "foveal")):
            return None
        return ModuleSpec(name, self, origin="foveal", is_package=True)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, _placeholder: ModuleType) -> None:
        """An import gives whatever this leaves in `sys.modules`."""
        _SpconvFinder._is_spent = True
        sys.modules.pop(self._package, None)
        # There foveal's kernels lack duplicate sites and transposed layers.
        if not _spconv_runs_on_a_gpu():
            _apply("spconv")
        importlib.import_module(self._package)


def _start() -> None:
    path = _FOLDER.parents[1] / "torch" / "_import_watcher.py"
    spec: Any = importlib.util.spec_from_file_location("_import_watcher", path)
    watching = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(watching)
    sys.meta_path.insert(0, _SpconvFinder("spconv"))
    sys.meta_path.append(_SpconvFinder("cumm"))  # An installed one comes first.
    for module in watching.ImportWatcher(_is_watched, _on_import).start():
        _on_import(module)


sys.path[:] = [each for each in sys.path if Path(each) != _FOLDER]
if sys.version_info >= (3, 10):  # noqa: UP036  The program may start any Python.
    _start()
# Hands over to the one that this hides. If there is none, `site` expects the error.
del sys.modules[__name__]
importlib.import_module(__name__)
