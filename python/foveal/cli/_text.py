"""Escapes untrusted text for display."""

import unicodedata

# Controls, invisible formatting such as bidirectional overrides, surrogates and line breaks.
_UNPRINTABLE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"  # Part of the spelling of Persian, Indic scripts and emoji.


def _escape(character: str) -> str:
    if character in _JOINERS or unicodedata.category(character) not in _UNPRINTABLE_CATEGORIES:
        return character
    if "\udc80" <= character <= "\udcff":  # Python's stand-in for a byte that is not UTF-8.
        return f"\\x{ord(character) & 0xFF:02x}"
    return character.encode("unicode_escape").decode()


def printable(text: object) -> str:
    """`str(text)` on one line, with an escape for each character that a terminal would act on."""
    return "".join(map(_escape, str(text)))
