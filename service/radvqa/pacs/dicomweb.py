"""An image archive over DICOMweb (PS3.18): QIDO-RS to search, WADO-RS to retrieve, STOW-RS to store."""

import json
import re
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any
from uuid import uuid4
from xml.etree import ElementTree

import httpx
from pydicom.tag import Tag
from python_multipart.multipart import MultipartParser, parse_options_header

from radvqa.errors import InvalidInputError, LimitExceededError, NotFoundError, Unavailable
from radvqa.imaging.sources import StoredFile
from radvqa.pacs.connection import ArchiveStatusError, Connection
from radvqa.studies.upload import StudyUpload

MAX_MATCHES = 1_000_000
MAX_JSON_BYTES = 256 * 2**20

_DICOM_JSON = "application/dicom+json"
_DICOM_MULTIPART = 'multipart/related; type="application/dicom"'
# Wider than PS3.5 allows, because archives hold UIDs with letters, but always one safe path segment.
_USABLE_UID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
# The Warning header of an incomplete result, as PS3.18 8.3.4.4.1 words it today and did before 2019.
_TRUNCATION_WARNING = re.compile(r"additional (\w+ )?results|exceeded the maximum", re.IGNORECASE)

type DicomJson = dict[str, Any]


@dataclass(frozen=True)
class ArchivedSeries:
    study_uid: str
    series_uid: str
    series_number: int | None
    modality: str
    instance_count: int | None


class Archive:
    """The three DICOMweb transactions. No DICOM file is parsed here, so none escapes the decoders' limits."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def count_instances_by_study(self, since_date: str | None = None) -> dict[str, int]:
        """Map the UID of each study, or of each with a StudyDate from YYYYMMDD on, to its instance count."""
        keyword = "NumberOfStudyRelatedInstances"
        query = {"includefield": _format_tag(keyword)} | (
            {"StudyDate": f"{since_date}-"} if since_date else {}
        )
        return {
            uid: _get_integer(match, keyword) or self._count_instances(uid)
            for uid, match in self._search("studies", "StudyInstanceUID", query).items()
            if _USABLE_UID.fullmatch(uid)
        }

    def list_series(self, study_uid: str) -> list[ArchivedSeries]:
        """List every series of a study, ordered by series number."""
        keyword = "NumberOfSeriesRelatedInstances"
        path = f"{_build_path(study_uid)}/series"
        query = {"includefield": _format_tag(keyword)}
        matches = self._search(path, "SeriesInstanceUID", query, self._get_series_count(study_uid))
        if not matches:
            raise NotFoundError("no_such_study", "The archive has no study with this Study Instance UID.")
        study = [
            ArchivedSeries(
                study_uid,
                series_uid,
                series_number=_get_integer(match, "SeriesNumber"),
                modality=_get_text(match, "Modality"),
                instance_count=_get_integer(match, keyword),
            )
            for series_uid, match in matches.items()
        ]
        return sorted(study, key=lambda series: (series.series_number or 0, series.series_uid))

    def list_instances(self, series: ArchivedSeries) -> list[str]:
        """List the SOP Instance UIDs of a series, sorted."""
        path = f"{_build_path(series.study_uid, series.series_uid)}/instances"
        return sorted(self._search(path, "SOPInstanceUID", {}, series.instance_count))

    def download_instance(self, series: ArchivedSeries, instance_uid: str, spool: StudyUpload) -> StoredFile:
        """Append an instance to `spool`, in its stored transfer syntax if the archive offers that."""
        path = _build_path(series.study_uid, series.series_uid, instance_uid)
        write_instance = partial(_write_instance, spool=spool)
        download = partial(self._connection.send_request, "send an image", path, write_instance)
        try:
            return download(headers={"Accept": f"{_DICOM_MULTIPART}; transfer-syntax=*"})
        except ArchiveStatusError as error:
            if error.status != HTTPStatus.NOT_ACCEPTABLE:
                raise
            return download(headers={"Accept": _DICOM_MULTIPART})

    def store_report(self, report: bytes, instance_uid: str) -> None:
        """Store a DICOM file. It counts as stored only if the receipt lists its `instance_uid`."""
        boundary = uuid4().hex
        body = b"--%b\r\nContent-Type: application/dicom\r\n\r\n%b\r\n--%b--\r\n"
        stored_uids = self._connection.send_request(
            "store the report",
            "studies",
            _read_receipt,
            headers={"Content-Type": f"{_DICOM_MULTIPART}; boundary={boundary}", "Accept": _DICOM_JSON},
            body=body % (boundary.encode(), report, boundary.encode()),
        )
        if instance_uid not in stored_uids:
            raise Unavailable(
                "archive_refused", "The archive did not store the report: its receipt omits it. See its log."
            )

    def _count_instances(self, study_uid: str) -> int:
        return len(self._search(f"{_build_path(study_uid)}/instances", "SOPInstanceUID", {}))

    def _get_series_count(self, study_uid: str) -> int | None:
        keyword = "NumberOfStudyRelatedSeries"
        try:
            page = self._fetch_page(
                "studies", {"StudyInstanceUID": study_uid, "includefield": _format_tag(keyword)}
            )
        except ArchiveStatusError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None  # Some archives say "no matches" this way. The search for series settles it.
        studies = [match for match in page.matches if _get_text(match, "StudyInstanceUID") == study_uid]
        return _get_integer(studies[0], keyword) if studies else None

    def _search(
        self, path: str, uid_keyword: str, query: dict[str, str], expected_count: int | None = None
    ) -> dict[str, DicomJson]:
        """Collect every page of a search by UID, and raise if the archive shows that some are missing.

        Paging ends at the first page that adds no match, so it also ends if the archive ignores `offset`.
        """
        matches: dict[str, DicomJson] = {}
        offset, is_truncated = 0, False
        while True:
            page = self._fetch_page(path, query | ({"offset": str(offset)} if offset else {}))
            previous_count = len(matches)
            matches.update((_get_text(match, uid_keyword), match) for match in page.matches)
            if len(matches) == previous_count:
                break
            offset, is_truncated = offset + len(page.matches), page.is_truncated
            if offset > MAX_MATCHES:
                raise LimitExceededError("too_many_matches", f"A search has over {MAX_MATCHES:,} matches.")
        if is_truncated or len(matches) < (expected_count or 0):
            raise Unavailable(
                "archive_refused",
                f"The archive truncated a search at {len(matches):,} matches and does not page through the "
                "rest. Raise its limit on search results.",
            )
        return matches

    def _fetch_page(self, path: str, query: dict[str, str]) -> _SearchPage:
        headers = {"Accept": _DICOM_JSON}
        return self._connection.send_request("search", path, _read_page, headers=headers, query=query)


@dataclass(frozen=True)
class _SearchPage:
    matches: list[DicomJson]
    is_truncated: bool


def _build_path(*uids: str) -> str:
    """Build the resource path of a study, a series or an instance from its one, two or three UIDs."""
    levels = {"studies": "Study", "series": "Series", "instances": "SOP"}
    segments = []
    for (resource, level), uid in zip(levels.items(), uids, strict=False):
        if not _USABLE_UID.fullmatch(uid):
            raise InvalidInputError(
                "invalid_uid", f"The {level} Instance UID is missing or invalid: it must be digits and dots."
            )
        segments += [resource, uid]
    return "/".join(segments)


def _read_page(response: httpx.Response) -> _SearchPage:
    matches = _parse_datasets(_read_body(response))
    return _SearchPage(matches, bool(_TRUNCATION_WARNING.search(response.headers.get("Warning", ""))))


def _read_receipt(response: httpx.Response) -> set[str]:
    """Read the UIDs that a STOW-RS response lists as stored. Some archives send XML whatever is accepted."""
    body = _read_body(response)
    sequence_tag, uid_tag = _format_tag("ReferencedSOPSequence"), _format_tag("ReferencedSOPInstanceUID")
    if "dicom+xml" in response.headers.get("Content-Type", "").lower():
        try:
            receipt = ElementTree.fromstring(body)
        except ElementTree.ParseError as error:
            raise ValueError("the receipt is not XML") from error
        values = receipt.iterfind(f"*[@tag='{sequence_tag}']/*/*[@tag='{uid_tag}']/*")
        return {(value.text or "").strip() for value in values}
    return {
        _get_text(item, "ReferencedSOPInstanceUID")
        for dataset in _parse_datasets(body)
        for item in _get_values(dataset, "ReferencedSOPSequence")
    }


def _write_instance(response: httpx.Response, spool: StudyUpload) -> StoredFile:
    """Stream the one DICOM file of a WADO-RS response into `spool`, which limits its size."""
    media_type, parameters = parse_options_header(response.headers.get("Content-Type", ""))
    spool.start_file()
    if media_type.lower() == b"application/dicom":
        for chunk in response.iter_bytes():
            spool.write(chunk)
        return spool.files[-1]
    if b"boundary" not in parameters:
        raise ValueError("the response is not multipart")
    events: list[str] = []
    parser = MultipartParser(
        parameters[b"boundary"],
        {
            "on_part_data": lambda data, start, end: spool.write(data[start:end]),
            "on_part_end": lambda: events.append("part_end"),
            "on_end": lambda: events.append("end"),
        },
    )
    for chunk in response.iter_bytes():
        parser.write(chunk)
    if events != ["part_end", "end"]:
        raise ValueError("the response is not exactly one complete part")
    return spool.files[-1]


def _read_body(response: httpx.Response) -> bytearray:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_JSON_BYTES:
            detail = f"A search result or receipt from the archive is over {MAX_JSON_BYTES // 2**20} MiB."
            raise LimitExceededError("response_too_large", detail)
    return body


def _parse_datasets(body: bytearray) -> list[DicomJson]:
    """Parse DICOM JSON (PS3.18 F.2), which is an array of datasets or, in a receipt, one dataset."""
    document = json.loads(body or "[]")
    datasets = document if isinstance(document, list) else [document]
    if not all(
        isinstance(dataset, dict) and all(re.fullmatch("[0-9A-Fa-f]{8}", tag) for tag in dataset)
        for dataset in datasets
    ):
        raise ValueError("the JSON is not DICOM JSON")
    return datasets


def _format_tag(keyword: str) -> str:
    return f"{Tag(keyword):08X}"


def _get_values(dataset: object, keyword: str) -> list[Any]:
    match isinstance(dataset, dict) and dataset.get(_format_tag(keyword)):
        case {"Value": list(values)}:
            return values
    return []


def _get_text(dataset: DicomJson, keyword: str) -> str:
    values = _get_values(dataset, keyword)
    return "" if not values or values[0] is None else str(values[0]).strip("\0 ")


def _get_integer(dataset: DicomJson, keyword: str) -> int | None:
    text = _get_text(dataset, keyword)
    return int(text) if text.isdecimal() else None
