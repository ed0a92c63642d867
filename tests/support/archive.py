"""Series to put in an archive, and a mock DICOMweb archive on loopback for the faults that Orthanc lacks."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import pydicom
from pydicom import examples
from pydicom.tag import Tag
from pydicom.uid import generate_uid

# The header settles it, so every model answers it.
MODALITY_QUESTION = "is this a CT?"
DICOM_JSON = {"Content-Type": "application/dicom+json"}


def create_series(study_uid, series_number=1, instance_count=1, **attributes):
    """Create axial CT slices. An attribute set to None is deleted."""
    series_uid = generate_uid()
    datasets = [pydicom.dcmread(examples.get_path("ct")) for _ in range(instance_count)]
    for index, dataset in enumerate(datasets):
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = study_uid, series_uid
        dataset.SeriesNumber, dataset.InstanceNumber = series_number, index + 1
        dataset.SOPInstanceUID = generate_uid()
        dataset.ImagePositionPatient = [0, 0, 5 * index]
        for keyword, value in attributes.items():
            delattr(dataset, keyword) if value is None else setattr(dataset, keyword, value)
    return datasets


def encode_dataset(dataset):
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def encode_json(**attributes):
    """Encode attributes, each with one value, as a DICOM JSON dataset."""
    return {
        f"{Tag(keyword):08X}": {"vr": pydicom.datadict.dictionary_VR(keyword), "Value": [value]}
        for keyword, value in attributes.items()
    }


@dataclass
class Request:
    kind: str  # "studies", "series" or "instances" for a search, else "retrieve" or "store"
    uids: list[str]
    query: dict[str, str]
    headers: Message
    body: bytes


@dataclass
class Response:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, document, status=200, headers=DICOM_JSON):
        return cls(status, json.dumps(document).encode(), headers)

    @classmethod
    def from_file(cls, content):
        body = b"--part\r\nContent-Type: application/dicom\r\n\r\n%b\r\n--part--\r\n" % content
        return cls(200, body, {"Content-Type": 'multipart/related; type="application/dicom"; boundary=part'})


class MockArchive:
    """Conforms, except for `overrides[kind](request)`, which returns a Response, or None to conform."""

    def __init__(self):
        self.url = None
        self.datasets = []
        self.requests = []
        self.overrides = {}
        self.page_size = 100
        self.has_counts = True

    def list_reports(self):
        return [dataset for dataset in self.datasets if dataset.Modality == "SR"]

    def count_requests(self, kind):
        return sum(request.kind == kind for request in self.requests)

    def handle_request(self, request):
        self.requests.append(request)
        override = self.overrides.get(request.kind)
        return (override and override(request)) or self.build_response(request)

    def build_response(self, request):
        if request.kind == "store":
            report = pydicom.dcmread(BytesIO(request.body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]))
            self.datasets.append(report)
            reference = encode_json(ReferencedSOPInstanceUID=report.SOPInstanceUID)
            return Response.from_json(encode_json(ReferencedSOPSequence=reference))
        uids = request.uids or (
            [request.query["StudyInstanceUID"]] if "StudyInstanceUID" in request.query else []
        )
        datasets = [dataset for dataset in self.datasets if _list_uids(dataset)[: len(uids)] == uids]
        if request.kind == "retrieve":
            return Response.from_file(encode_dataset(datasets[0]))
        level = ["studies", "series", "instances"].index(request.kind)
        groups = {}
        for dataset in datasets:
            groups.setdefault(_list_uids(dataset)[level], []).append(dataset)
        offset = int(request.query.get("offset", 0))
        matches = [self._encode_match(level, group) for group in groups.values()][offset:][: self.page_size]
        return Response.from_json(matches) if matches else Response(204)

    def _encode_match(self, level, datasets):
        keywords = [
            ["StudyInstanceUID"],
            ["SeriesInstanceUID", "SeriesNumber", "Modality"],
            ["SOPInstanceUID"],
        ]
        series_count = len({dataset.SeriesInstanceUID for dataset in datasets})
        counts = [
            {"NumberOfStudyRelatedInstances": len(datasets), "NumberOfStudyRelatedSeries": series_count},
            {"NumberOfSeriesRelatedInstances": len(datasets)},
            {},
        ]
        attributes = {keyword: datasets[0].get(keyword) for keyword in keywords[level]}
        return encode_json(**attributes, **(counts[level] if self.has_counts else {}))


@contextmanager
def run_mock_archive(tls_context=None):
    archive = MockArchive()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            segments = url.path.split("/")[2:]
            kind = "store" if self.command == "POST" else segments[-1] if len(segments) % 2 else "retrieve"
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(kind, segments[1::2], dict(parse_qsl(url.query)), self.headers, body)
            response = archive.handle_request(request)
            self.send_response(response.status)
            for name, value in {**response.headers, "Content-Length": len(response.body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        archive.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}/dicom-web"
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield archive
        finally:
            server.shutdown()


def _list_uids(dataset):
    return [dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID]
