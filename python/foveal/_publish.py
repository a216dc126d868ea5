from typing import Any


def publish(package: dict[str, Any]) -> None:
    """Gives the classes and functions in a package's `__all__` the package's own name.

    Pickles then hold the public names, and survive any move of the private modules.
    """
    for name in package["__all__"]:
        if callable(package[name]):
            package[name].__module__ = package["__name__"]
