"""A real Orthanc. Version 1.10 binds every address, so it runs in a network namespace of its own."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import httpx
import pydicom

from support.archive import encode_dataset
from support.confinement import run_in_network_namespace
from support.programs import report_missing, require_program
from support.server import TIMEOUT_S, wait_until

DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
HTTP_PORT, DICOM_PORT = 8042, 4242
USER, PASSWORD = "ward", "secret"
# Starts Orthanc again after a clean shutdown, as soon as the file $1 is gone.
RESTART_SCRIPT = 'hold=$1; shift; while "$@"; do while [ -e "$hold" ]; do sleep 0.1; done; done'


@dataclass
class Orthanc:
    process: subprocess.Popen
    http: httpx.Client
    directory: Path

    @property
    def environment(self):
        url = str(self.http.base_url.join("/dicom-web"))
        return {"RADVQA_PACS_URL": url, "RADVQA_PACS_USER": USER, "RADVQA_PACS_PASSWORD": PASSWORD}

    def upload_datasets(self, datasets):
        for dataset in datasets:
            self.http.post("/instances", content=encode_dataset(dataset)).raise_for_status()

    def send_c_store(self, directory):
        """Send a directory with DCMTK's storescu, which joins Orthanc's namespace to reach the DICOM port."""
        enter = ["nsenter", f"--target={self.process.pid}", "--user", "--net", "--preserve-credentials"]
        store = [require_program("storescu"), "--scan-directories", "127.0.0.1", str(DICOM_PORT), directory]
        subprocess.run([*enter, *store], check=True)

    def list_reports(self, study_uid):
        query = {"Level": "Instance", "Query": {"StudyInstanceUID": study_uid, "SeriesNumber": "9900"}}
        instance_ids = self.http.post("/tools/find", json=query).json()
        return [
            pydicom.dcmread(BytesIO(self.http.get(f"/instances/{id}/file").content)) for id in instance_ids
        ]

    @contextmanager
    def stop_temporarily(self):
        (self.directory / "hold").touch()
        self.http.post("/tools/shutdown").raise_for_status()
        try:
            yield
        finally:
            (self.directory / "hold").unlink()
            self.wait_until_ready()

    def wait_until_ready(self):
        wait_until(lambda: self.process.poll() is not None or self._is_ready())
        assert self.process.poll() is None, (self.directory / "log").read_text()

    def _is_ready(self):
        try:
            return self.http.get("/system").is_success
        except httpx.TransportError:
            return False


@contextmanager
def run_orthanc(directory):
    program = require_program("Orthanc")
    if not DICOMWEB_PLUGIN.exists():
        report_missing("orthanc-dicomweb is not installed")
    configuration = {
        "HttpPort": HTTP_PORT,
        "DicomPort": DICOM_PORT,
        "RemoteAccessAllowed": False,
        "AuthenticationEnabled": True,
        "RegisteredUsers": {USER: PASSWORD},
        "StorageDirectory": str(directory),
        "SyncStorageArea": False,
        "UnknownSopClassAccepted": True,
        "Plugins": [str(DICOMWEB_PLUGIN)],
    }
    (directory / "orthanc.json").write_text(json.dumps(configuration))
    command = [program, f"--logfile={directory / 'log'}", directory / "orthanc.json"]
    supervisor = ["sh", "-c", RESTART_SCRIPT, "sh", directory / "hold"]
    with (
        run_in_network_namespace([*supervisor, *command], HTTP_PORT) as (process, port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=(USER, PASSWORD), timeout=TIMEOUT_S) as client,
    ):
        orthanc = Orthanc(process, client, directory)
        orthanc.wait_until_ready()
        yield orthanc
