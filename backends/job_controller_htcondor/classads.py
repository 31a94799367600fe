"""Writes text into ClassAds and submit files so that it stays text."""

import re

# Submit files have the old syntax, in which a backslash escapes a double quote and nothing else.
_STRING = r'"(?:\\"|[^"])*+"'
_PIECES = re.compile(f"({_STRING})", re.DOTALL)
_CLOSING = {")": "(", "]": "[", "}": "{"}
# Control characters, and backslashes that would stand before a closing quote.
_UNWRITABLE = re.compile(r"\\*[\x00-\x1f\x7f]+|\\+\Z")


def string(text: str) -> str:
    return _literal('"' + text.replace('"', '\\"') + '"')


def checked_expression(text: str) -> str:
    """Raises ValueError unless it stays one expression between parentheses. condor_submit checks the rest."""
    code = "".join(_PIECES.split(text)[::2])
    if found := re.search(r"""["'$\\;\x00-\x08\x0e-\x1f\x7f]|//|/\*""", code):
        raise ValueError(f"write a ClassAd expression, which has {found[0]!r} only within double quotes")
    opened = []
    for bracket in re.findall(r"[][(){}]", code):
        if bracket not in _CLOSING:
            opened.append(bracket)
        elif not opened or opened.pop() != _CLOSING[bracket]:
            raise ValueError(f"write a ClassAd expression. Nothing opens its {bracket!r}")
    if opened:
        raise ValueError(f"write a ClassAd expression. Nothing closes its {opened[-1]!r}")
    if "\0" in text or not text.strip():
        raise ValueError("write a ClassAd expression")
    return text


def expression(checked: str) -> str:
    """On one line."""
    pieces = _PIECES.split(checked)
    line = (
        _literal(piece) if index % 2 else re.sub(r"\s+", " ", piece) for index, piece in enumerate(pieces)
    )
    return f"({''.join(line).strip()})"


def unexpanded(text: str) -> str:
    """A value of one line for a submit file, where "$" starts a macro."""
    return text.replace("$", "$(DOLLAR)")


def _literal(quoted: str) -> str:
    # The schedd fills in "$$(...)" when the job starts, wherever in the ad that stands.
    parts = re.sub(r"\$(?=\$)", '$", "', quoted[1:-1])
    parts = _UNWRITABLE.sub(lambda found: f'", {_by_codes(found[0])}, "', parts)
    return quoted if parts == quoted[1:-1] else f'strcat("{parts}")'


def _by_codes(characters: str) -> str:
    """eval reads the new syntax, which has octal escapes."""
    codes = "".join(f"\\{ord(character):03o}" for character in characters)
    return f'eval("\\"{codes}\\"")'
