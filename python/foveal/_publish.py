from typing import Any


def publish(package: dict[str, Any]) -> None:
    """Gives the classes and functions in a package's `__all__` the package's own name.

    Pickles then hold the public names, and survive any move of the private modules.
    """
    # Unless it is listed, this is all that the package imports. mypy follows no computed list.
    public = sorted(name for name in package if not name.startswith("_"))
    for name in package.setdefault("__all__", public):
        if callable(package[name]):
            package[name].__module__ = package["__name__"]
