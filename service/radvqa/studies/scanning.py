"""From a study's files to its series, by header alone."""

from collections.abc import Iterator, Sequence
from itertools import batched

from radvqa.errors import InvalidInputError, LimitExceededError, RadvqaError, Unavailable
from radvqa.imaging import DecoderPool
from radvqa.imaging.sources import FileSource
from radvqa.studies.files import StudyInput, list_files, list_zip_members
from radvqa.studies.grouping import StudyFile, group_files
from radvqa.studies.instances import Instance, read_instances
from radvqa.studies.limits import DEFAULT_LIMITS, StudyLimits
from radvqa.studies.series import Series, build_series

# Small enough that other requests' images take turns with the batches.
_HEADER_BATCH_SIZE = 32


def scan_study(files: StudyInput, pool: DecoderPool, limits: StudyLimits = DEFAULT_LIMITS) -> list[Series]:
    """Group files into series, and choose the frames to read from each. No pixels are decoded.

    Args:
        files: Files or directories, as paths, bytes or the files of a `StudyUpload`. Zips are expanded.
        pool: Parses every header and zip directory.
        limits: `NO_LIMITS` admits a whole archive export.

    Returns:
        The series in the order of their Study Instance UID and Series Number, whatever the files' order.
    """
    sources = []
    for source in list_files(files):
        sources.append(source)
        limits.check_file_count(len(sources))

    study_files: list[StudyFile] = []
    byte_count = frame_count = 0
    for file in _scan_files(sources, pool, limits):
        study_files.append(file)
        byte_count += file.instance.size
        frame_count += len(file.instance.frames)
        limits.check_file_count(len(study_files))
        limits.check_byte_count(byte_count)
        limits.check_frame_count(frame_count)
    if not study_files:
        raise InvalidInputError("empty_study", "The study has no files.")
    first_error = study_files[0].instance.error
    if first_error and not any(file.instance.format not in (None, "zip") for file in study_files):
        raise first_error

    groups = group_files(study_files)
    limits.check_series_count(len(groups))
    return [build_series(group) for group in groups]


def _scan_files(sources: Sequence[FileSource], pool: DecoderPool, limits: StudyLimits) -> Iterator[StudyFile]:
    for file_index, (source, instance) in enumerate(zip(sources, _read_headers(sources, pool), strict=True)):
        if instance.format != "zip":
            yield StudyFile(source, instance, file_index)
            continue
        try:
            members = pool.call(list_zip_members, source, limits)
        except LimitExceededError, Unavailable:
            raise
        except RadvqaError as error:
            yield StudyFile(source, Instance("zip", error=error), file_index)
            continue
        for member, member_instance in zip(members, _read_headers(members, pool), strict=True):
            yield StudyFile(member, member_instance, file_index, member.index)


def _read_headers(
    sources: Sequence[FileSource], pool: DecoderPool, batch_size: int = _HEADER_BATCH_SIZE
) -> Iterator[Instance]:
    batches = list(batched(sources, batch_size))
    for batch, result in zip(batches, pool.map(read_instances, batches), strict=True):
        if not isinstance(result, RadvqaError):
            yield from result
        elif len(batch) == 1:
            yield Instance(error=result)
        else:
            # One of the files stopped its decoder, and must not fail the others.
            yield from _read_headers(batch, pool, batch_size=1)
