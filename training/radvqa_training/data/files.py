"""The files of a data set, read alike from a directory and from a zip."""

import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile

from radvqa.errors import InvalidInputError
from radvqa.utils.tables import read_text

LABEL_FILE_SUFFIXES = (".txt", ".csv", ".json")

type DataFile = Path | ZipMember


@dataclass(frozen=True, slots=True)
class ZipMember:
    """A file in a zip. Unlike `zipfile.Path` it holds no open file, so it can be sent to a worker process."""

    archive: DataFile
    member: str

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2]

    def read_bytes(self) -> bytes:
        try:
            return _open_archive(self.archive, os.getpid()).read(self.member)
        except KeyError:
            raise FileNotFoundError(str(self)) from None
        except (BadZipFile, zlib.error) as error:
            raise _build_damaged_zip_error(self, error) from None

    def __str__(self) -> str:
        return f"{self.archive}/{self.member}"


class FileIndex:
    """The files at or under `root`, by case-insensitive name. Of two with one name, the first is indexed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files: dict[str, DataFile] = {}
        for file in _list_files(root):
            self._files.setdefault(file.name.lower(), file)
        self._label_file_names = [name for name in self._files if name.endswith(LABEL_FILE_SUFFIXES)]

    def find_label_file(self, pattern: str) -> DataFile | None:
        """Return the first text, CSV or JSON file whose lower-case name matches the wildcard `pattern`."""
        if "*" not in pattern:
            return self._files.get(pattern)
        return next(
            (self._files[name] for name in self._label_file_names if fnmatchcase(name, pattern)), None
        )

    def get_image_path(self, name: str) -> DataFile:
        """Return the file `name`. A missing one gets a path too, since labels are of use without images."""
        return self._files.get(name.lower()) or self._root / name


def get_sibling(file: DataFile, relative_path: str) -> DataFile:
    """Return the file at `relative_path` from the directory that contains `file`."""
    if isinstance(file, Path):
        return file.parent / relative_path
    return ZipMember(file.archive, str(PurePosixPath(file.member).parent / relative_path))


def is_zip(file: DataFile) -> bool:
    return file.name.lower().endswith(".zip")


def read_json_objects(file: DataFile) -> list[dict[str, Any]]:
    """Read a file that holds one JSON array of objects."""
    try:
        return [dict(record) for record in json.loads(read_text(file))]
    except (ValueError, TypeError) as error:
        raise InvalidInputError("bad_data", f"{file} is not a JSON array of objects ({error}).") from None


def _list_files(root: DataFile) -> Iterator[DataFile]:
    """Yield every file at or under `root`, zips opened. An unpacked file precedes its zipped copy."""
    files: list[DataFile]
    if isinstance(root, Path) and root.is_dir():
        files = [
            directory / name for directory, _, names in root.walk(follow_symlinks=True) for name in names
        ]
    elif is_zip(root):
        members = _open_archive(root, os.getpid()).infolist()
        files = [ZipMember(root, member.filename) for member in members if not member.is_dir()]
    else:
        yield root
        return
    for file in sorted(files, key=lambda file: (is_zip(file), str(file))):
        if not file.name.startswith("."):  # macOS adds a `._name` file to a zip for every member.
            yield from _list_files(file) if is_zip(file) else [file]


@lru_cache(maxsize=16)
def _open_archive(archive: DataFile, process_id: int) -> ZipFile:
    """Open `archive` once for each `process_id`: a forked worker must not move its parent's file position."""
    try:
        return ZipFile(archive if isinstance(archive, Path) else BytesIO(archive.read_bytes()))
    except BadZipFile as error:
        raise _build_damaged_zip_error(archive, error) from None


def _build_damaged_zip_error(file: DataFile, error: Exception) -> InvalidInputError:
    return InvalidInputError("damaged_zip", f"{file} is damaged or incomplete ({error}). Download it again.")
