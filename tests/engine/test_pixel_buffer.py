import os

import numpy as np
import pytest

from radvqa.engine.multiprocess.pixel_buffer import PixelBuffer
from radvqa.errors import Unavailable
from radvqa.utils.memory import HAS_MEMFD

pytestmark = pytest.mark.skipif(not HAS_MEMFD, reason="the buffer needs memfd_create")

GRAY, RGB = np.full((4, 4, 1), 7, np.uint8), np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


@pytest.fixture
def buffers():
    """The client's and the core's mapping of a buffer that has room for `GRAY` and `RGB`."""
    writer, descriptor = PixelBuffer.create(GRAY.size + RGB.size)
    yield writer, PixelBuffer(descriptor)
    os.close(descriptor)


def test_pixel_buffer_shares_each_image_with_its_channel_count(buffers):
    writer, reader = buffers

    regions = writer.write_images({"gray": GRAY, "rgb": RGB})

    np.testing.assert_array_equal(reader.get_pixels(regions["gray"]), GRAY, strict=True)
    np.testing.assert_array_equal(reader.get_pixels(regions["rgb"]), RGB, strict=True)


def test_pixel_buffer_freed_region_is_erased_and_reused(buffers):
    writer, reader = buffers
    regions = writer.write_images({"rgb": RGB})

    writer.free_regions(regions.values())

    assert not reader.get_pixels(regions["rgb"]).any()
    assert writer.write_images({"rgb": RGB}) == regions


def test_pixel_buffer_when_full_refuses_and_leaks_nothing(buffers):
    writer, _ = buffers
    writer.write_images({"rgb": RGB})

    with pytest.raises(Unavailable, match="Retry"):
        writer.write_images({"gray": GRAY, "rgb": RGB})

    assert writer.write_images({"gray": GRAY})
