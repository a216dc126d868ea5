"""Lists the public names as lines of text, to compare with those in tests/released."""

import argparse
import ast
import dataclasses
import enum
import inspect
from pathlib import Path

RELEASED = Path(__file__).parent / "released"

# Packages that appear in `foveal` once they are imported.
_OPTIONAL = {"cli", "onnx", "paddle", "torch"}
_SPECIAL = {"add", "radd", "enter", "exit", "getitem", "iter", "len", "dlpack", "dlpack_device"}
_SPECIAL = {f"__{name}__" for name in _SPECIAL}


def signature_of(function):
    """Without annotations, whose spelling changes with Python's version."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def _members(name, kind):
    if issubclass(kind, tuple):
        return [f"{name} is a named tuple of {', '.join(kind._fields)}"]
    bases = [base.__name__ for base in kind.__mro__[1:] if base.__module__ == kind.__module__]
    maker = next(base for base in kind.__mro__ if {"__init__", "__new__"} & vars(base).keys())
    if issubclass(kind, enum.Enum):
        first = f"{name} is an enumeration"
    elif maker is object or maker.__module__.startswith("foveal"):
        first = f"{name}{signature_of(kind)}"
    else:  # Its signature changes with that library's version.
        theirs = next(base for base in kind.__mro__ if not base.__module__.startswith("foveal"))
        first = f"{name} is made like {theirs.__name__}"
    lines = [first, *(f"{name} is a {base}" for base in bases)]
    if dataclasses.is_dataclass(kind):
        lines.append(f"{name} has {', '.join(field.name for field in dataclasses.fields(kind))}")
    ours = [base for base in kind.__mro__ if base.__module__.startswith("foveal")]
    for member in sorted({member for base in ours for member in vars(base)}):
        is_field = member in getattr(kind, "__dataclass_fields__", ())
        if (member in _SPECIAL or not member.startswith("_")) and not is_field:
            value = getattr(kind, member)
            lines.append(f"{name}.{member}{signature_of(value) if callable(value) else ''}")
    return lines


def names_in(package):
    visible = {name for name in vars(package) if not name.startswith("_")} - _OPTIONAL
    assert visible == set(package.__all__), "a package must show just what is in its __all__"
    lines = []
    for short in package.__all__:
        name, item = f"{package.__name__}.{short}", getattr(package, short)
        if inspect.ismodule(item):
            lines += names_in(item)
            continue
        assert item.__module__ == package.__name__, f"{name} would pickle under a private name"
        assert item.__doc__, f"{name} has no docstring"
        lines += _members(name, item) if inspect.isclass(item) else [f"{name}{signature_of(item)}"]
    return lines


def options_of(parser):
    lines = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            lines += [line for command in action.choices.values() for line in options_of(command)]
            continue
        spelling = " ".join(action.option_strings) or action.dest.upper()
        line = f"{parser.prog} {spelling}, values: {1 if action.nargs is None else action.nargs}"
        if action.nargs != 0 and action.default is not None:
            line += f", default: {action.default}"
        lines.append(line + (f", choices: {' '.join(action.choices)}" if action.choices else ""))
    return lines


def _parameters(line):
    """The positional ones in their order, and the keyword-only ones, each with its default."""
    given = ast.parse(f"def f({line.partition('(')[2]}: ...").body[0].args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    positional, keywords = (
        [(ast.unparse(each), value and ast.unparse(value)) for each, value in zip(*p, strict=True)]
        for p in ((given.args, defaults), (given.kwonlyargs, given.kw_defaults))
    )
    stars = {(f"*{each.arg}", "") for each in (given.vararg, given.kwarg) if each}
    return positional, {*keywords, *stars}


def extends(line, earlier):
    """Whether a line only adds to an earlier one: optional parameters, or fields at its end."""
    if not earlier.endswith(")") or "->" in earlier:
        return " has " in earlier and line.startswith(f"{earlier}, ")
    if not line.startswith(earlier.partition("(")[0] + "("):
        return False
    (positional, keywords), (old_positional, old_keywords) = map(_parameters, (line, earlier))
    added = [*positional[len(old_positional) :], *(keywords - old_keywords)]
    keeps_all = positional[: len(old_positional)] == old_positional and old_keywords <= keywords
    return keeps_all and all(default is not None for _, default in added)


def check_released(file_name, lines):
    """Each released line must still hold, and each of today's must be among them."""
    released = (RELEASED / file_name).read_text().splitlines()
    gone = [old for old in released if not any(line == old or extends(line, old) for line in lines)]
    assert not gone, "These must keep working:\n" + "\n".join(gone)
    new = [line for line in lines if line not in released]
    assert not new, f"Append these to tests/released/{file_name}:\n" + "\n".join(new)
