"""Names are escaped before they reach the terminal."""

import os

import pytest

from foveal.cli import _command_info, main
from foveal.cli._text import printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b]0;title\x07\x9b2J\x7f", r"\x1b]0;title\x07\x9b2J\x7f"),
        ("a\r\nb\tc\u2028d\x85", r"a\r\nb\tc\u2028d\x85"),
        ("\u202egpj.exe\u2066\u200b", r"\u202egpj.exe\u2066\u200b"),
        (os.fsdecode(b"caf\xe9"), r"caf\xe9"),
        ("\ud800", r"\ud800"),
    ],
)
def test_what_a_terminal_would_act_on_is_escaped(text, shown):
    assert printable(text) == shown


@pytest.mark.parametrize("text", ["café", "кот 猫\u3000", "9.41\u202fAM", "👩\u200d🚒", r"C:\[b]"])
def test_ordinary_text_is_left_alone(text):
    assert printable(text) == text


def test_errors_are_printable(monkeypatch, capsys):
    def fail(_options):
        raise ValueError("no \x1b[2J\n.ply")

    monkeypatch.setattr(_command_info, "run", fail)
    assert main(["info"]) == 1
    assert capsys.readouterr().err == "foveal info: no \\x1b[2J\\n.ply\n"
    with pytest.raises(SystemExit):
        main(["info", "\x1b[2J"])
    assert r"arguments: \x1b[2J" in capsys.readouterr().err
