"""Splits text into lowercase words and punctuation marks."""

import re
import unicodedata

_APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc`\u00b4", "'"))
_OPTION_MARKER = re.compile(r"(?<!\S)\(?[a-f1-6][).:](?=\s+\S)|\([a-f1-6]\)")
_QUESTION_NUMBER = re.compile(r"^\s*(?:q|question )?\d{1,3}[.):]\s+(?=[^?]+\?)")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"</?(?:image|img)(?:[ _]?\d)?>|\(e?s\)": " ",
        r"'re\b": " are",
        r"'m\b": " am",
        r"'d\b": " would",
        r"'ve\b": " have",
        r"\b(what|it|that|there|here|side)'s\b": r"\1 is",
        r"\b([a-z])\.([a-z])\.(?:([a-z])\.)?": r"\1\2\3 ",  # "i.v.", "m.r.i."
        r"\b(vs|pl|dr)\.": r"\1 ",
        r"&": " and ",
        r"\s[-\u2013\u2014]+\s|\u2014|[\r\n]+|[!;:]": " . ",
        r"[()\[\]]": " , ",
        r"'": "",
    }.items()
]
# Quotes, hyphens and Markdown carry no meaning. Any other symbol stays, so that it is not overlooked.
_WORD = re.compile(r"[^\W_]+(?:(?<=t2)\*)?|[^\w\s\"\u201c\u201d*#\-\u2010-\u2013\u200b-\u200f\ufeff]")


def split_words(text: str) -> list[str]:
    """Split a question. Pauses become "." or ",", and option markers such as "(B)" become "or"."""
    text = unicodedata.normalize("NFKC", text.translate(_APOSTROPHES)).casefold()
    text = _QUESTION_NUMBER.sub("", text)
    if len(_OPTION_MARKER.findall(text)) > 1:
        text = _OPTION_MARKER.sub(" or ", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return _WORD.findall(text)


def normalize_spelling(text: str) -> str:
    """Return a key that is equal for two spellings of one label. A plus sign stays: "er+" is not "er-"."""
    plain = unicodedata.normalize("NFKC", text).casefold().translate(_APOSTROPHES).replace("'", "")
    words = re.findall(r"[^\W_]+(?:(?<=t2)\*)?", plain.replace("&", " and ").replace("w/o", " without "))
    return " ".join(words) + "+" * text.count("+")


def split_phrases(text: str) -> list[str]:
    """Split a comma-separated list, as the TOML files of this package write long ones."""
    return [" ".join(phrase.split()) for phrase in text.split(",") if phrase.strip()]
