"""The limits on one study."""

import math
from dataclasses import dataclass

from radvqa.errors import LimitExceededError
from radvqa.limits import MAX_STUDY_BYTES, MAX_STUDY_FILES, MAX_STUDY_FRAMES, MAX_STUDY_SERIES

_REMEDY = "Send fewer series at a time."


@dataclass(frozen=True)
class StudyLimits:
    """Files and bytes are counted after zips, gzipped volumes and deflated DICOM files are expanded."""

    max_files: float = MAX_STUDY_FILES
    max_bytes: float = MAX_STUDY_BYTES
    max_frames: float = MAX_STUDY_FRAMES
    max_series: float = MAX_STUDY_SERIES

    def check_file_count(self, file_count: int) -> None:
        if file_count > self.max_files:
            raise LimitExceededError(
                "too_many_files", f"A study may have {self.max_files:,} files. {_REMEDY}"
            )

    def check_byte_count(self, byte_count: int) -> None:
        if byte_count > self.max_bytes:
            raise LimitExceededError(
                "study_too_large",
                f"A study may have {self.max_bytes / 2**20:,.0f} MiB once expanded. {_REMEDY}",
            )

    def check_frame_count(self, frame_count: int) -> None:
        if frame_count > self.max_frames:
            raise LimitExceededError(
                "too_many_frames", f"A study may have {self.max_frames:,} frames. {_REMEDY}"
            )

    def check_series_count(self, series_count: int) -> None:
        if series_count > self.max_series:
            raise LimitExceededError(
                "too_many_series",
                f"A study may have {self.max_series:,} series or separate images. {_REMEDY}",
            )


DEFAULT_LIMITS = StudyLimits()
NO_LIMITS = StudyLimits(math.inf, math.inf, math.inf, math.inf)
