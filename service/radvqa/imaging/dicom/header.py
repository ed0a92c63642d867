"""Parses a DICOM file up to its pixel data, which is located but not read."""

import itertools
import math
import os
import struct
import zlib
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from typing import Any, BinaryIO

from pydicom import uid
from pydicom.datadict import dictionary_VR
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag

from radvqa.errors import LimitExceededError, UnsupportedMediaError
from radvqa.imaging.errors import build_damaged_image_error, translate_decode_errors
from radvqa.imaging.sources import FileSource, get_stream_size, open_source
from radvqa.limits import MAX_INFLATED_BYTES

UNDEFINED_LENGTH = 0xFFFFFFFF

_PIXEL_KEYWORDS = {0x7FE00010: "PixelData", 0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData"}
_FIRST_PIXEL_TAG = min(_PIXEL_KEYWORDS)
_ASCII_VRS = frozenset({"CS", "DS", "IS", "UI"})
_FUNCTIONAL_GROUPS_TAGS = frozenset(
    {Tag("SharedFunctionalGroupsSequence"), Tag("PerFrameFunctionalGroupsSequence")}
)
# Real headers have a few thousand at the top level. Each eight bytes of a zero-filled file parse as one.
_MAX_HEADER_ELEMENTS = 20_000
_ITEM_TAG = b"\xfe\xff\x00\xe0"
_SEQUENCE_DELIMITER_TAG = b"\xfe\xff\xdd\xe0"
# Deflate expands about a thousandfold at most, so one step yields at most 4 MiB.
_INFLATE_STEP_BYTES = 4096


@dataclass(frozen=True)
class PixelElement:
    keyword: str
    vr: str | None
    offset: int
    length: int


@dataclass(frozen=True)
class DicomFile:
    """A parsed header, and the stream of `size` bytes in which `pixel_element` lies."""

    header: Dataset
    sop_class: uid.UID
    syntax: uid.UID
    stream: BinaryIO
    size: int
    pixel_element: PixelElement | None

    def get_functional_group(self, frame_index: int, keyword: str) -> Dataset:
        """Return the item of the macro `keyword` for one frame, or the top level if it has none."""
        items = self.get_functional_group_items(frame_index, keyword)
        return items[0] if items else self.header

    def get_functional_group_items(self, frame_index: int, keyword: str) -> list[Dataset]:
        """Return the items of the macro `keyword` from the frame's own group, else from the shared one."""
        if self.header.keys().isdisjoint(_FUNCTIONAL_GROUPS_TAGS):
            return []
        own = (self.header.get("PerFrameFunctionalGroupsSequence") or [])[frame_index : frame_index + 1]
        shared = self.header.get("SharedFunctionalGroupsSequence") or []
        return next((list(items) for group in (*own, *shared) if (items := group.get(keyword))), [])

    def get_pixel_element(self) -> PixelElement:
        """Return the pixel data's location. Raise if the object is not an image or has no pixel data."""
        is_registered = self.sop_class.type == "SOP Class"
        # The name comes from the standard's registry, not from the file.
        name = self.sop_class.name if is_registered else "a private object"
        if self.pixel_element:
            is_image = "Segmentation" not in name and self.sop_class != uid.RTDoseStorage
        elif is_registered:
            is_image = "Image Storage" in name
        else:
            # A private object may have Rows and Columns without being an image, as an MR spectrum does.
            is_image = not self.sop_class
        if not is_image:
            name = name.removesuffix(" Storage").replace("SR", "Structured Report")
            raise UnsupportedMediaError("not_an_image", f"This DICOM object is not an image: {name}.")
        if self.pixel_element is None:
            raise build_damaged_image_error("it ends before any pixel data")
        return self.pixel_element

    def check_complete(self, element: PixelElement) -> None:
        """Raise if the file ends before its pixel data does."""
        if element.length == UNDEFINED_LENGTH:
            self.stream.seek(element.offset)
            while (item := self.stream.read(8)).startswith(_ITEM_TAG):
                self.stream.seek(struct.unpack("<4xI", item)[0], os.SEEK_CUR)
            is_complete = item.startswith(_SEQUENCE_DELIMITER_TAG)
        else:
            # Some writers omit the byte that pads the value to an even length.
            is_complete = element.offset + element.length - 1 <= self.size
        if not is_complete:
            raise build_damaged_image_error("its pixel data stops early")


def read_header(source: FileSource) -> Dataset:
    """Return the attributes that precede the pixel data of a DICOM file."""
    with open_source(source) as stream, translate_decode_errors("DICOM header"):
        return parse_dicom(stream).header


def parse_dicom(stream: BinaryIO) -> DicomFile:
    """Parse `stream`, within `translate_decode_errors`. `pydicom.dcmread` would inflate without a limit."""
    read_preamble(stream, force=True)
    element_indices = itertools.count()

    def is_end_of_meta(tag: BaseTag, *_: object) -> bool:
        return tag >> 16 != 2 or next(element_indices) > _MAX_HEADER_ELEMENTS

    meta = read_dataset(stream, False, True, stop_when=is_end_of_meta)
    syntax = uid.UID(get_text(meta, "TransferSyntaxUID") or _detect_native_syntax(stream))
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        stream = _inflate_dataset(stream)
    size = get_stream_size(stream)
    pixel_element = None

    def is_end_of_header(tag: BaseTag, vr: str | None, length: int) -> bool:
        nonlocal pixel_element
        # `BaseTag` compares slowly, and this runs for every element.
        if int(tag) >= _FIRST_PIXEL_TAG and tag in _PIXEL_KEYWORDS:
            pixel_element = PixelElement(_PIXEL_KEYWORDS[tag], vr, stream.tell(), length)
            return True
        return size < length != UNDEFINED_LENGTH or next(element_indices) > _MAX_HEADER_ELEMENTS

    # pydicom corrects a transfer syntax that is wrong about whether the VR is implicit.
    is_implicit, is_little_endian = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
    header = read_dataset(stream, is_implicit, is_little_endian, stop_when=is_end_of_header)
    sop_class = uid.UID(get_text(header, "SOPClassUID") or get_text(meta, "MediaStorageSOPClassUID"))
    return DicomFile(header, sop_class, syntax, stream, size, pixel_element)


def get_numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Return an attribute's values, or none if it is absent, empty or not made of finite numbers."""
    try:
        values = [float(value) for value in _get_values(dataset, keyword)]
    except TypeError, ValueError, OverflowError:
        return []
    return values if all(map(math.isfinite, values)) else []


def get_number(dataset: Dataset, keyword: str) -> float | None:
    return next(iter(get_numbers(dataset, keyword)), None)


def get_text(dataset: Dataset, keyword: str) -> str:
    """Return an attribute's values as one text, which is empty if it is absent."""
    return "\\".join(map(str, _get_values(dataset, keyword))).strip()


def get_codes(dataset: Dataset, keyword: str) -> list[str]:
    """Return the values of a code string, in uppercase."""
    return [str(value).strip().upper() for value in _get_values(dataset, keyword)]


def _get_values(dataset: Dataset, keyword: str) -> list[Any]:
    tag, vr = _look_up_keyword(keyword)
    element = dataset.get_item(tag)
    if element is None or element.value is None:
        return []
    # pydicom's conversion of these few values would take as long as its parsing of the whole header.
    if vr in _ASCII_VRS and element.VR in (vr, "UN", None) and isinstance(element.value, bytes):
        return element.value.decode("latin-1").rstrip("\0 ").split("\\")
    value = dataset[tag].value
    return list(value) if isinstance(value, MultiValue | list) else [value]


@cache
def _look_up_keyword(keyword: str) -> tuple[BaseTag, str]:
    return Tag(keyword), dictionary_VR(keyword)


def _detect_native_syntax(stream: BinaryIO) -> uid.UID:
    """Detect the byte order from the first tag, of group 8, in a file without file meta information."""
    offset = stream.tell()
    is_big_endian = stream.read(2) == b"\0\x08"
    stream.seek(offset)
    return uid.ExplicitVRBigEndian if is_big_endian else uid.ImplicitVRLittleEndian


def _inflate_dataset(stream: BinaryIO) -> BinaryIO:
    """Inflate the rest of `stream`, after a pass that keeps nothing, so that a bomb takes no memory."""
    start, size = stream.tell(), 0
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof and (chunk := stream.read(_INFLATE_STEP_BYTES)):
        size += len(inflater.decompress(chunk))
        if size > MAX_INFLATED_BYTES:
            raise LimitExceededError(
                "image_too_large",
                f"A deflated DICOM file may inflate to {MAX_INFLATED_BYTES // 2**20} MiB. "
                "Export it uncompressed.",
            )
    deflated_size = stream.tell() - start
    stream.seek(start)
    return BytesIO(zlib.decompress(stream.read(deflated_size), -zlib.MAX_WBITS, size))
