"""Turning a file into text."""

import gzip
import os
import zlib
from pathlib import Path


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"path must be a string or a Path, got {type(path).__name__}. Pass the "
            "name of the file."
        )
    return Path(path).expanduser()


def read_text(path: Path) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
    except UnicodeDecodeError as error:
        raise ValueError(
            f"path '{path}' is not UTF-8 text ({error}). Save it as tab-delimited "
            "UTF-8 text or, if it is compressed with gzip, end its name in '.gz'."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"path '{path}' is not a complete gzip file ({error}). Fetch it again "
            "or, if it is plain text, take '.gz' off its name."
        ) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"path '{path}' is not UTF-8 text: line {line} has a NUL character, as "
            "UTF-16 and damaged files do. Save it as tab-delimited UTF-8 text."
        )
    return text.replace("\xa0", " ")
