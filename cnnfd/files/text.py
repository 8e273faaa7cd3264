"""Reading the text and the paths that users write."""

import codecs
import os
from pathlib import Path

from cnnfd.errors import InputError

ENCODINGS = ["utf-8", "windows-1252"]  # tried in this order, unless a byte-order mark names another, such as UTF-16


def read_text(path: Path, limit: int) -> str:
    """Returns the text of a user's file of at most `limit` megabytes, with every line ending as a newline."""
    from bs4 import UnicodeDammit

    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check the path")
    if path.stat().st_size > limit * 2**20:
        raise InputError(f"{path}: it is larger than the limit of {limit} MB. Check the path, or split it")
    content = path.read_bytes()
    if content in (b"", codecs.BOM_UTF8):
        return ""  # which the library would report as a failure
    decoded = UnicodeDammit(content, user_encodings=ENCODINGS)
    # The library guesses at further encodings if a detector happens to be installed.
    is_expected = decoded.original_encoding in (*ENCODINGS, "utf-16le", "utf-16be")
    if decoded.unicode_markup is None or decoded.contains_replacement_characters or not is_expected:
        raise InputError(f"{path}: it is not text in UTF-8, UTF-16 or Windows-1252. In Excel, save it as 'CSV UTF-8'")
    return decoded.unicode_markup.replace("\r\n", "\n").replace("\r", "\n")


def expand_home(path: Path) -> Path:
    """Returns the path with a leading ~ or ~NAME replaced by that home folder. An unknown NAME stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111, since Path's own raises for an unknown user
