"""An image on disk, as a table or the command line names it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from radvqa.imaging.preprocessing import Preprocessing
from radvqa.imaging.reader import decode_image
from radvqa.imaging.types import DEFAULT_OPTIONS, PreprocessedImage, ReadOptions


@dataclass(frozen=True, slots=True)
class ImageSource:
    """A path with its frame and window. It is picklable, so a decoder process can open the file itself."""

    path: Path
    options: ReadOptions = DEFAULT_OPTIONS

    def decode(self, preprocessings: Iterable[Preprocessing]) -> PreprocessedImage:
        return decode_image(self.path, preprocessings, self.options)
