"""The images in a ZIP file, which `predict` reads in place like those of a directory."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from radvqa.imaging import PreprocessedImage, ReadOptions, decode_image
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.imaging.types import DEFAULT_OPTIONS
from radvqa.studies import NO_LIMITS
from radvqa.studies.files import ZIP_SIGNATURES, ZipMember, list_zip_members


@dataclass(frozen=True, slots=True)
class ZipImageSource:
    """Like `ImageSource`, for a member of the ZIP file at `path`."""

    path: Path
    member: ZipMember
    options: ReadOptions = DEFAULT_OPTIONS

    def decode(self, preprocessings: Iterable[Preprocessing]) -> PreprocessedImage:
        return decode_image(self.member, preprocessings, self.options)


def is_zip_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in ZIP_SIGNATURES


def list_zip_images(path: Path) -> list[tuple[str, ZipImageSource]]:
    """Return the name and the source of each file in the archive, sorted by name."""
    members = list_zip_members(path, NO_LIMITS)
    with ZipFile(path) as archive:
        names = archive.namelist()
    images = [(names[member.index], ZipImageSource(path, member)) for member in members]
    return sorted(images, key=lambda image: image[0])
