"""Lists the files in directories and zips. A zip is read in place, and its names never become paths."""

import os
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from radvqa.errors import InvalidInputError, NotFoundError, UnsupportedMediaError
from radvqa.imaging.errors import translate_decode_errors
from radvqa.imaging.formats import SIGNATURE_BYTES, detect_format
from radvqa.imaging.sources import FileSource, Storage, open_source, open_storage
from radvqa.studies.limits import StudyLimits

ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")

# Files that operating systems add to directories and zips.
_SYSTEM_FILE = re.compile(r"(^|[/\\])(\.[^./\\]|__MACOSX($|[/\\])|(Thumbs\.db|desktop\.ini)$)", re.IGNORECASE)
_ENCRYPTED_FLAG = 1
_LOCAL_HEADER = struct.Struct("<26xHH")
_MAX_USUAL_DIRECTORY_ENTRY_BYTES = 1024


type StudyInput = bytes | Path | str | Iterable[FileSource | str]


def list_files(inputs: StudyInput) -> Iterator[FileSource]:
    """Yield `inputs`, with each directory replaced by the files under it in the order of their paths."""
    for source in [inputs] if isinstance(inputs, bytes | Path | str) else inputs:
        source = Path(source) if isinstance(source, str) else source
        if not isinstance(source, Path) or source.is_file():
            yield source
        elif source.is_dir():
            yield from _walk_directory(source)
        else:
            raise NotFoundError("file_not_found", f"There is no file or directory {source}.")


def detect_container(path: Path) -> Literal["directory", "zip", "nifti"] | None:
    """Return what kind of container of many images `path` is, if it is one."""
    if path.is_dir():
        return "directory"
    with open_source(path) as stream:
        prefix = stream.read(SIGNATURE_BYTES)
    try:
        return "nifti" if detect_format(prefix) == "nifti" else None
    except UnsupportedMediaError:
        return "zip" if prefix.startswith(ZIP_SIGNATURES) else None


def _walk_directory(root: Path) -> Iterator[Path]:
    def raise_unreadable(error: OSError) -> None:
        raise InvalidInputError("unreadable_file", f"{error.filename} cannot be read: {error.strerror}.")

    visited_directories = set()
    for directory, subdirectories, names in os.walk(root, onerror=raise_unreadable, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not _SYSTEM_FILE.search(name))
        yield from (Path(directory, name) for name in sorted(names) if not _SYSTEM_FILE.search(name))


@dataclass(frozen=True, slots=True)
class ZipMember:
    """A `VirtualFile` that opens without parsing the central directory again.

    Attributes:
        index: The index of its entry in the central directory.
    """

    archive: FileSource
    index: int
    header_offset: int
    compression: int
    compressed_size: int
    size: int
    checksum: int

    def open(self) -> BinaryIO:
        info = zipfile.ZipInfo()
        info.compress_type, info.compress_size = self.compression, self.compressed_size
        info.file_size, info.CRC = self.size, self.checksum
        stream = open_source(self.archive)
        with translate_decode_errors("zip entry"):
            stream.seek(self.header_offset)
            name_length, extra_length = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
            stream.seek(name_length + extra_length, os.SEEK_CUR)
        return open_storage(
            _InflatingStorage(zipfile.ZipExtFile(stream, "r", info)), 0, self.size, stream.close
        )


class _InflatingStorage(Storage):
    def __init__(self, member: zipfile.ZipExtFile) -> None:
        self._member = member

    def read_range(self, offset: int, length: int) -> bytes:
        with translate_decode_errors("zip entry"):
            self._member.seek(offset)
            return self._member.read(length)


def list_zip_members(archive: FileSource, limits: StudyLimits) -> list[ZipMember]:
    """List the files of a zip, after checking their declared number and size, which reading never exceeds."""
    with open_source(archive) as stream, translate_decode_errors("zip directory"):
        # `ZipFile` parses the whole directory before it gives its size.
        directory_size = zipfile._EndRecData(stream)[zipfile._ECD_SIZE]  # type: ignore[attr-defined]
        limits.check_file_count(directory_size // _MAX_USUAL_DIRECTORY_ENTRY_BYTES)
        entries = zipfile.ZipFile(stream).infolist()
    files = {
        index: entry
        for index, entry in enumerate(entries)
        if not entry.is_dir() and not _SYSTEM_FILE.search(entry.filename)
    }
    limits.check_file_count(len(files))
    limits.check_byte_count(sum(entry.file_size for entry in files.values()))
    for entry in files.values():
        # The other methods decompress without a bound on memory.
        is_supported = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if entry.flag_bits & _ENCRYPTED_FLAG or not is_supported:
            raise UnsupportedMediaError(
                "unsupported_encoding",
                "The zip is encrypted, or not compressed with Deflate. Extract it, or zip it again.",
            )
    return [
        ZipMember(
            archive,
            index,
            entry.header_offset,
            entry.compress_type,
            entry.compress_size,
            entry.file_size,
            entry.CRC,
        )
        for index, entry in files.items()
    ]
