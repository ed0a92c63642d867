import asyncio
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest

from radvqa.errors import InvalidInputError, Unavailable, UnsupportedMediaError
from radvqa.imaging import DecoderPool, ReadOptions, decode_image, render_preview_png
from radvqa.imaging.files import ImageSource
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.imaging.sources import MemoryStorage, StoredFile
from support.images import RAMP, encode_dicom, encode_image
from support.server import wait_until

PREPROCESSING = Preprocessing()


@pytest.fixture(scope="module")
def pool():
    with DecoderPool(1, timeout_s=60) as pool:
        yield pool


def test_pool_decode_equals_in_process_decode(pool):
    data, options = encode_image(RAMP), ReadOptions(window_center=100, window_width=50)
    local, remote = decode_image(data, [PREPROCESSING], options), pool.decode(data, [PREPROCESSING], options)
    assert remote.info == local.info
    assert np.array_equal(remote.inputs[PREPROCESSING], local.inputs[PREPROCESSING])
    assert pool.call(render_preview_png, data, options) == render_preview_png(data, options)


def test_pool_input_error_keeps_type_and_worker(pool):
    worker = pool.call(os.getpid)
    with pytest.raises(UnsupportedMediaError) as caught:
        pool.decode(b"text", [PREPROCESSING])
    assert caught.value.code == "unsupported_format"
    assert pool.call(os.getpid) == worker


def test_pool_unexpected_error_omits_message(pool):
    with pytest.raises(RuntimeError, match="ValueError") as caught:
        pool.call(int, "Jane Doe")
    assert "Jane" not in str(caught.value)


def test_pool_abort_fails_one_call_without_core_dump(pool):
    assert pool.call(resource.getrlimit, resource.RLIMIT_CORE) == (0, 0)
    with pytest.raises(InvalidInputError) as caught:
        pool.call(os.abort)
    assert caught.value.code == "damaged_image"
    assert pool.call(len, "next") == 4


def test_pool_idle_worker_killed_fails_no_call(pool):
    worker = pool.call(os.getpid)
    os.kill(worker, signal.SIGKILL)
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    assert pool.call(os.getpid) != worker


def test_pool_worker_survives_drain_signals(pool):
    worker = pool.call(os.getpid)
    pool.call(signal.raise_signal, signal.SIGINT)
    pool.call(signal.raise_signal, signal.SIGTERM)
    assert pool.call(os.getpid) == worker


def test_pool_worker_memory_is_limited(pool):
    with pytest.raises(RuntimeError, match="MemoryError"):
        pool.call(np.empty, 4 * 2**30, "u1")


def test_pool_hung_worker_fails_one_call():
    with DecoderPool(1, timeout_s=2) as pool, ThreadPoolExecutor(2) as threads:
        hung = threads.submit(pool.call, signal.raise_signal, signal.SIGSTOP)
        waiting = threads.submit(pool.call, len, "next")
        assert hung.exception().code == "decode_timeout"
        assert waiting.result() == pool.call(len, "next") == 4


def test_pool_concurrent_calls_are_separate_and_silent_until_close(capfd):
    with DecoderPool(2, timeout_s=60) as pool, ThreadPoolExecutor(8) as threads:
        sizes = range(0, 2**20, 2**14)
        assert list(threads.map(lambda size: pool.call(len, bytes(size)), sizes)) == list(sizes)
        pool.call(os.write, 1, b"Jane Doe")
        pool.call(os.write, 2, b"Jane Doe")
        worker = pool.call(os.getpid)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
    with pytest.raises(Unavailable):
        pool.call(len, "late")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "last_statement",
    [
        "os.kill(os.getpid(), 9)",
        "pool.call(exec, 'import os, time; os.kill(os.getppid(), 9); time.sleep(600)')",
    ],
    ids=["idle", "hung"],
)
def test_pool_parent_killed_leaves_no_worker(last_statement):
    program = f"""import os, radvqa.imaging
pool = radvqa.imaging.DecoderPool(1, 2)
print(pool.call(os.getpid), flush=True)
{last_statement}"""
    worker = int(subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, timeout=120).stdout)
    # Unlike the process's directory, this link is gone before anyone has waited for it.
    wait_until(lambda: not Path(f"/proc/{worker}/exe").exists())


def test_pool_worker_killed_during_call_is_retried(pool, tmp_path):
    marker = tmp_path / "was-killed"
    program = f"""import os, pathlib
marker = pathlib.Path({str(marker)!r})
if not marker.exists():
    marker.touch()
    os.kill(os.getpid(), 9)"""
    assert pool.call(exec, program, {}) is None
    assert marker.exists()


def test_pool_stored_file_transfers_only_header_and_frame(pool):
    class CountingStorage(MemoryStorage):
        byte_count = 0

        def read_range(self, offset, length):
            self.byte_count += length
            return super().read_range(offset, length)

    data = encode_dicom(np.tile(RAMP, (200, 8, 8)), NumberOfFrames=200)
    storage = CountingStorage(b"padding" + data)
    image = pool.decode(StoredFile(storage, len(b"padding"), len(data)), [PREPROCESSING])
    expected = decode_image(data, [PREPROCESSING])
    assert np.array_equal(image.inputs[PREPROCESSING], expected.inputs[PREPROCESSING])
    assert storage.byte_count < len(data) / 50


def test_pool_map_yields_results_and_errors_in_order(pool, tmp_path):
    (tmp_path / "image").write_bytes(encode_image(RAMP))
    sources = [ImageSource(tmp_path / name) for name in ("image", "missing", "image")]
    first, error, last = pool.map(methodcaller("decode", [PREPROCESSING]), sources)
    assert (first.info.format, error.code, last.info.format) == ("png", "file_not_found", "png")


def test_pool_call_async_returns_result(pool):
    assert asyncio.run(pool.call_async(len, "four")) == 4
