"""`foveal run` against python itself. tests/peers has it with the libraries that it patches."""

import signal
from pathlib import Path

import pytest

import foveal
from environment import python_process, run_python

REPORT = """
import sys
print(sys.argv, sys.path, __name__, __file__, __package__, getattr(__spec__, "name", None))
print(sorted(globals()), sys.flags, sys._getframe().f_back is None)
print([name for name in ("foveal", "numpy", "torch") if name in sys.modules])
print(getattr(sys.modules.get("sitecustomize"), "__file__", None))
"""
pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def as_python_does(*arguments, **variables):
    theirs = python_process(*arguments, **variables)
    ours = python_process("-m", "foveal", "run", *arguments, **variables)
    assert (ours.stdout, ours.stderr) == (theirs.stdout, theirs.stderr)
    assert ours.returncode == theirs.returncode
    return ours


@pytest.mark.parametrize(
    "program",
    [["app/__main__.py"], ["app"], ["-m", "app"], ["-mapp"], ["--", "app"]],
    ids=" ".join,
)
def test_a_program_sees_what_it_would_under_python(program):
    write("app/__main__.py", REPORT)
    arguments = ["--", "-h", "-m", "x", "--version", "", "a b", "--"]
    assert str(arguments)[1:] in as_python_does(*program, *arguments).stdout


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("def f():\n    raise ValueError('x')\nf()", 1),
        ("import os\nos.kill(os.getpid(), 15)", -signal.SIGTERM),
        (None, 2),
    ],
)
def test_a_program_ends_as_it_would_under_python(code, status):
    if code:
        write("main.py", code)
    assert as_python_does("main.py").returncode == status


def test_the_users_sitecustomize_still_runs():
    write("main.py", REPORT + "import sitecustomize\nprint(sitecustomize.OWNER)")
    write("own/sitecustomize.py", "OWNER = 'the user'")
    path = f"{Path('own').resolve()}:{Path(foveal.__file__).parents[1]}"
    assert as_python_does("main.py", PYTHONPATH=path).stdout.endswith("py\nthe user\n")


def test_a_patch_that_cannot_apply_is_reported_and_the_program_goes_on():
    write("torch.py", "")
    write("torchvision.py", "import torch")
    write("main.py", "import torchvision\nprint('done')")
    done = python_process("-m", "foveal", "run", "main.py")
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert done.stderr.startswith("foveal run: torchvision is not patched: ")


MOCKED = """
import sys
from types import SimpleNamespace as Mock

def patch():
    assert not [name for name in sys.modules if name.startswith("spconv")]
    sys.modules["spconv"] = Mock(OWNER="foveal")

sys.modules["torch"] = Mock(version=Mock(cuda="12.8"), cuda=Mock(device_count=lambda: {gpus}))
sys.modules["foveal.torch._spconv"] = Mock(patch_spconv=patch)
import spconv
print(spconv.OWNER)
"""


@pytest.mark.parametrize(
    ("gpus", "build", "owner"),
    [
        (1, "CPU_ONLY_BUILD = False", "spconv"),
        (0, "CPU_ONLY_BUILD = False", "foveal"),
        (1, "CPU_ONLY_BUILD = True", "foveal"),
        (1, "raise OSError('libcudart.so')", "foveal"),
    ],
)
def test_an_spconv_that_runs_on_a_gpu_is_left_alone(gpus, build, owner):
    write("spconv/__init__.py", "OWNER = 'spconv'")
    write("spconv/cppconstants.py", build)
    write("spconv/pytorch.py", "")
    write("main.py", MOCKED.format(gpus=gpus))
    done = python_process("-m", "foveal", "run", "main.py")
    assert (done.stdout, done.stderr) == (f"{owner}\n", "")


def test_a_child_without_foveal_finds_no_spconv():
    write("torch.py", "")
    hide = "import sys; sys.modules['foveal'] = None; sys.path[1:] = []"
    write("main.py", f"from importlib.util import find_spec\n{hide}\nprint(find_spec('spconv'))")
    assert as_python_does("main.py").stdout == "None\n"


def test_a_command_in_place_of_a_script_is_explained():
    write("bin/torchrun", "")
    Path("bin/torchrun").chmod(0o755)
    done = python_process("-m", "foveal", "run", "torchrun", "main.py", PATH="bin")
    assert (done.returncode, "torchrun is a command" in done.stderr) == (1, True)
    write("torchrun", "print('a file')")
    assert as_python_does("torchrun", PATH="bin").stdout == "a file\n"


def test_it_has_help_and_takes_none_of_pythons_options():
    assert "foveal run -m MODULE" in run_python("-m", "foveal", "run", "--help")
    for arguments in ([], ["-I", "main.py"]):  # With -I, nothing would be patched.
        done = python_process("-m", "foveal", "run", *arguments)
        assert (done.returncode, "usage: foveal run SCRIPT" in done.stderr) == (2, True)
