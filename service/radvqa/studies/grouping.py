"""Groups files into series, whatever their order."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from radvqa.errors import UnsupportedMediaError
from radvqa.imaging.sources import FileSource
from radvqa.studies.instances import Instance, SeriesIdentity

_DICOMDIR_SOP_CLASS = "1.2.840.10008.1.3.10"


@dataclass(frozen=True, slots=True)
class StudyFile:
    """A file with its header, its index among the inputs, and its index within that input if it is a zip."""

    source: FileSource
    instance: Instance
    file_index: int
    member_index: int | None = None


def group_files(files: Sequence[StudyFile]) -> list[list[StudyFile]]:
    """Return the files of each series in display order, without duplicates."""
    if any(file.instance.sop_class_uid == _DICOMDIR_SOP_CLASS for file in files):
        files = [_exclude_viewer_file(file) for file in files]
    groups: dict[Hashable, list[StudyFile]] = defaultdict(list)
    for file in sorted(files, key=_get_display_order):
        groups[_get_series_key(file)].append(file)
    return sorted(map(_remove_duplicates, groups.values()), key=lambda group: _get_series_order(group[0]))


def _exclude_viewer_file(file: StudyFile) -> StudyFile:
    """Mark a file of a DICOM medium that is not DICOM: it is a viewer's icon or a copy for a web page."""
    if file.instance.format in ("dicom", "nifti") or file.instance.error:
        return file
    error = UnsupportedMediaError("not_dicom", "Beside a DICOMDIR, images that are not DICOM are not read.")
    return replace(file, instance=Instance(error=error))


def _get_series_key(file: StudyFile) -> Hashable:
    instance, series = file.instance, file.instance.series
    if series.series_uid:
        return series.study_uid, series.series_uid
    if instance.error:
        return instance.error.code, instance.error.detail
    # Some anonymizers remove the UIDs. Slices that agree in the remaining attributes still form a series.
    has_position = instance.frames[0].position is not None
    if series.series_number is not None or (has_position and len(instance.frames) == 1):
        return series
    return file.file_index, file.member_index


def _get_display_order(file: StudyFile) -> tuple[bool, str, float, float, str]:
    instance = file.instance
    frame = instance.frames[0] if instance.frames else None
    plane = frame and frame.metadata.plane
    # Rounded, so that the echoes or b-values of one slice follow their instance numbers.
    position = round(frame.position, 2) if frame and frame.position is not None else math.inf
    number = math.inf if instance.instance_number is None else instance.instance_number
    return bool(instance.error), plane or "", position, number, instance.instance_uid or ""


def _get_series_order(file: StudyFile) -> tuple[bool, str, float, str, int, int]:
    series = file.instance.series
    number = math.inf if series.series_number is None else series.series_number
    is_anonymous = series == SeriesIdentity()
    uids = series.study_uid or "", series.series_uid or ""
    return is_anonymous, uids[0], number, uids[1], file.file_index, file.member_index or 0


def _remove_duplicates(files: list[StudyFile]) -> list[StudyFile]:
    """Keep one copy of each instance, and drop a damaged copy of one that is also there intact."""
    intact_uids = {file.instance.instance_uid for file in files if not file.instance.error} - {None}
    unique: dict[Hashable, StudyFile] = {}
    for file in files:
        instance = file.instance
        if instance.error and instance.instance_uid in intact_uids:
            continue
        # Some anonymizers give every slice the same UID, so a duplicate also has the same position.
        key = _get_display_order(file) if instance.instance_uid else (file.file_index, file.member_index)
        unique.setdefault(key, file)
    return list(unique.values())
