"""Decides whether a series is answered, and from which frames."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from radvqa.errors import RadvqaError
from radvqa.imaging import ImageMetadata
from radvqa.imaging.sources import FileSource
from radvqa.limits import MAX_SERIES_FRAMES_READ
from radvqa.schemas import FrameReference
from radvqa.studies.grouping import StudyFile
from radvqa.studies.instances import SeriesIdentity, build_localizer_error
from radvqa.studies.schemas import InstanceReference, SeriesResult, SeriesSummary

# The codes of files that are intact but are not meant to be answered.
_SKIPPED_CODES = frozenset({"localizer", "screen_capture", "not_an_image", "not_dicom", "unsupported_format"})
_LOCALIZER_DESCRIPTION = re.compile(
    r"locali[sz]er|scout|survey|surview|topogram|scanogram|\bloc\b", re.IGNORECASE
)
_MAX_LOCALIZER_FRAMES = 60
_MIN_STACK_FRAMES = 4


@dataclass(frozen=True, slots=True)
class SeriesFrame:
    """One frame of a series. Its `metadata` includes what only the series' other frames state."""

    source: FileSource
    reference: FrameReference
    metadata: ImageMetadata


@dataclass(frozen=True)
class Series:
    """A series whose headers have been read.

    Attributes:
        sample: The frames to decode. Empty if the series is skipped or has failed.
        decode_bytes: The estimated peak memory of decoding the largest of them.
    """

    summary: SeriesSummary
    sample: Sequence[SeriesFrame] = ()
    decode_bytes: int = 0

    def build_unanswered_result(self, error: RadvqaError | None = None) -> SeriesResult:
        """Return the result of this series if it has no sample, or if decoding the sample raised `error`."""
        summary = _attach_error(self.summary, error) if error else self.summary
        return SeriesResult(**dict(summary), status="skipped" if summary.code in _SKIPPED_CODES else "failed")


# A frame before sampling: the index of its file in the series, its index in that file, and its metadata.
type _Candidate = tuple[int, int, ImageMetadata]


def build_series(files: Sequence[StudyFile]) -> Series:
    """Summarize and sample one series, given its files in display order."""
    summary = SeriesSummary(
        **asdict(files[0].instance.series),
        frame_count=sum(len(file.instance.frames) for file in files),
        instances=[_build_instance_reference(file) for file in files],
    )
    errors = [file.instance.error for file in files if file.instance.error]
    candidates = [
        (instance_index, frame_index, frame.metadata)
        for instance_index, file in enumerate(files)
        if not file.instance.error
        for frame_index, frame in sorted(
            enumerate(file.instance.frames), key=lambda item: item[1].position or 0
        )
    ]
    if failure := next((error for error in errors if error.code not in _SKIPPED_CODES), None):
        return Series(_attach_error(summary, failure))
    if not candidates:
        return Series(_attach_error(summary, errors[0]))
    if _is_untagged_localizer(files[0].instance.series, candidates):
        return Series(_attach_error(summary, build_localizer_error()))

    sample = []
    for instance_index, frame_index, metadata in _sample_frames(_remove_reference_image(candidates)):
        instance = files[instance_index].instance
        reference = FrameReference(
            instance_uid=instance.instance_uid,
            sop_class_uid=instance.sop_class_uid,
            frame=frame_index,
            instance_index=instance_index,
        )
        sample.append(SeriesFrame(files[instance_index].source, reference, metadata))
    decode_bytes = max(files[frame.reference.instance_index].instance.decode_bytes for frame in sample)
    return Series(summary, sample, decode_bytes)


def _attach_error(summary: SeriesSummary, error: RadvqaError) -> SeriesSummary:
    return summary.model_copy(update={"code": error.code, "reason": error.detail})


def _build_instance_reference(file: StudyFile) -> InstanceReference:
    return InstanceReference(
        instance_uid=file.instance.instance_uid,
        sop_class_uid=file.instance.sop_class_uid,
        frame_count=len(file.instance.frames),
        file_index=file.file_index,
        member_index=file.member_index,
    )


def _is_untagged_localizer(series: SeriesIdentity, candidates: Sequence[_Candidate]) -> bool:
    """Recognize a localizer whose Image Type does not say so, as is usual in MR."""
    if series.modality not in ("CT", "MR") or len(candidates) > _MAX_LOCALIZER_FRAMES:
        return False
    planes = {metadata.plane for *_, metadata in candidates}
    # Descriptions are often wrong, so one needs the support of the geometry.
    is_described = _LOCALIZER_DESCRIPTION.search((series.description or "").replace("_", " "))
    is_stack = len(planes) == 1 and len(candidates) >= _MIN_STACK_FRAMES
    return planes == {"axial", "coronal", "sagittal"} or bool(is_described and not is_stack)


def _remove_reference_image(candidates: list[_Candidate]) -> list[_Candidate]:
    """Remove the one frame in another plane on which a reformatted series shows where its slices lie."""
    plane_counts = Counter(metadata.plane for *_, metadata in candidates).most_common()
    if len(plane_counts) == 2 and plane_counts[0][1] >= _MIN_STACK_FRAMES and plane_counts[1][1] == 1:
        return [candidate for candidate in candidates if candidate[2].plane == plane_counts[0][0]]
    return candidates


def _sample_frames(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Choose evenly spaced frames from each group that has the same metadata, in proportion to its size."""
    completions = _complete_metadata({metadata for *_, metadata in candidates})
    groups: dict[ImageMetadata, list[_Candidate]] = defaultdict(list)
    for instance_index, frame_index, metadata in candidates:
        groups[completions[metadata]].append((instance_index, frame_index, completions[metadata]))
    frame_budget = min(len(candidates), MAX_SERIES_FRAMES_READ)
    counts = dict.fromkeys(list(groups)[:frame_budget], 1)
    for _ in range(frame_budget - len(counts)):
        counts[max(counts, key=lambda metadata: len(groups[metadata]) / (counts[metadata] + 1))] += 1
    return [
        groups[metadata][(2 * index + 1) * len(groups[metadata]) // (2 * count)]
        for metadata, count in counts.items()
        for index in range(count)
    ]


def _complete_metadata(variants: set[ImageMetadata]) -> dict[ImageMetadata, ImageMetadata]:
    """Give every frame the values on which the frames that have one agree: an absent tag denies nothing."""
    shared: dict[str, Any] = {}
    for name in ("modality", "weighting", "contrast"):
        values = {getattr(metadata, name) for metadata in variants} - {None, ()}
        # A diffusion series includes frames without diffusion gradients, whose timing is that of a T2 image.
        values = {"diffusion"} if values == {"diffusion", "t2"} else values
        if len(values) == 1:
            shared[name] = values.pop()
    return {metadata: replace(metadata, **shared) for metadata in variants}
