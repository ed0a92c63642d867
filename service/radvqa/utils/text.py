"""Escaping of users' text for terminals, logs and spreadsheets."""

import re

# Control codes, line separators, direction overrides, and the surrogates of undecodable file names.
_UNSAFE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with backslash escapes for the characters that a terminal interprets."""
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match.group())[1:-1], text)


def escape_spreadsheet_formula(text: str) -> str:
    """Return a CSV cell that a spreadsheet does not evaluate as a formula."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
