"""The shared memory through which one client passes pixels to the core. It has no name in any file system."""

import math
import mmap
import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Self

import numpy as np

from radvqa.errors import Unavailable
from radvqa.imaging.preprocessing import Pixels
from radvqa.utils.memory import create_memory_file

# Address space only: a page takes memory once it is written, and regions are reused.
CAPACITY_BYTES = 2**31

# An offset in bytes, and the shape of the uint8 pixels there.
type Region = tuple[int, tuple[int, ...]]


class PixelBuffer:
    """The client allocates and writes regions, and the core reads them in place.

    Images come in a few sizes, two for each graph, so each size has a free list.
    """

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, 0)
        self._free_offsets: dict[int, list[int]] = defaultdict(list)
        self._end_offset = 0
        self._lock = threading.Lock()

    @classmethod
    def create(cls, capacity_bytes: int = CAPACITY_BYTES) -> tuple[Self, int]:
        """Return a new buffer, and a descriptor of it that the caller must close."""
        descriptor = create_memory_file("radvqa-pixels")
        os.ftruncate(descriptor, capacity_bytes)
        return cls(descriptor), descriptor

    def get_pixels(self, region: Region) -> Pixels:
        """Return a view of `region`."""
        offset, shape = region
        return np.ndarray(shape, np.uint8, self._memory, offset)

    def write_images(self, images: dict[str, Pixels]) -> dict[str, Region]:
        """Copy each image to a free region, which is in use until `free_regions`."""
        regions: dict[str, Region] = {}
        for name, pixels in images.items():
            offset = self._allocate_bytes(pixels.size)
            if offset is None:
                self.free_regions(regions.values())
                raise Unavailable("pixel_buffer_full", "Too many images wait for the model. Retry.")
            regions[name] = offset, pixels.shape
            self.get_pixels(regions[name])[:] = pixels
        return regions

    def free_regions(self, regions: Iterable[Region]) -> None:
        """Erase `regions`, so that no image stays in memory, and make them available."""
        for offset, shape in regions:
            self.get_pixels((offset, shape)).fill(0)
            with self._lock:
                self._free_offsets[math.prod(shape)].append(offset)

    def _allocate_bytes(self, byte_count: int) -> int | None:
        """Return the offset of `byte_count` free bytes, or None if the buffer is full."""
        with self._lock:
            if free_offsets := self._free_offsets[byte_count]:
                return free_offsets.pop()
            if self._end_offset + byte_count > len(self._memory):
                return None
            self._end_offset += byte_count
            return self._end_offset - byte_count
