import random
import sys
import tempfile
import tracemalloc
from pathlib import Path

import pytest

from radvqa.errors import LimitExceededError
from radvqa.studies import StudyUpload, decode_sample, scan_study
from radvqa.studies.upload import UPLOAD_MEMORY_BYTES
from support.studies import encode_slices, encode_zip


def test_upload_files_written_in_any_chunks_are_scanned_and_decoded(pool):
    generator = random.Random(0)
    with StudyUpload() as upload:
        for data in [*encode_slices(2), encode_zip(encode_slices(2, first_index=2))]:
            upload.start_file()
            while data:
                length = generator.randint(1, 100)
                upload.write(data[:length])
                data = data[length:]
        (series,) = scan_study(upload.files, pool)
        assert [image.info.width for image in decode_sample(series, [], pool)] == [32] * 4


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_upload_large_leaves_memory_encrypted_and_without_a_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    chunk = b"JANE^DOE" * 2**17
    tracemalloc.start()
    with StudyUpload() as upload:
        upload.start_file()
        for _ in range(3 * UPLOAD_MEMORY_BYTES // len(chunk)):
            upload.write(chunk)
        retained_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        (spool,) = (link for link in Path("/proc/self/fd").iterdir() if link.resolve().parent == tmp_path)
        assert b"JANE" not in spool.read_bytes()[: 2**20]
        assert upload.read_range(upload.size - 3, 3) == b"DOE"
        assert not list(tmp_path.iterdir())
    assert retained_bytes < 2**20


def test_upload_past_byte_limit_is_refused():
    with StudyUpload(max_bytes=10) as upload:
        upload.start_file()
        upload.write(bytes(10))
        with pytest.raises(LimitExceededError) as caught:
            upload.write(b"1")
    assert caught.value.code == "study_too_large"
