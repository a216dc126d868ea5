"""The `foveal` command. Its Python modules are not a public interface."""

from foveal.cli._main import main

__all__ = ["main"]
