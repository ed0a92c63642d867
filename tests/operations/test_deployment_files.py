"""No container engine or cluster runs in the tests: these are lint, schemas and agreement with the server."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata

import kubernetes_validate
import pytest

from radvqa.server.settings import Settings, find_unknown_variables
from support.cli import assert_succeeds
from support.operations import DOCKER, REPOSITORY, SCRIPTS, read_yaml, run_successfully
from support.server import find_free_port, run_server

KUBERNETES_VERSION = "1.33"
DOCKERFILE = (REPOSITORY / "Dockerfile").read_text()
COMPOSE_FILES = sorted(DOCKER.glob("compose*.yaml"))
RESOURCES = read_yaml("kubernetes/kustomization.yaml")["resources"]
DEPLOYMENT = read_yaml("kubernetes/deployment.yaml")
# A KServe predictor is a pod's specification with scaling fields added.
PREDICTOR = read_yaml("kubernetes/inference-service.yaml")["spec"]["predictor"]
PODS = {
    "deployment": DEPLOYMENT["spec"]["template"]["spec"],
    "kserve": {name: value for name, value in PREDICTOR.items() if not name.endswith("Replicas")},
}
MANIFESTS = [
    *(read_yaml(f"kubernetes/{name}") for name in RESOURCES),
    {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kserve"}, "spec": PODS["kserve"]},
]
for_each_pod = pytest.mark.parametrize("pod", PODS.values(), ids=PODS)


@pytest.fixture(scope="module")
def server():
    with run_server(env={"RADVQA_API_KEYS": "tests:secret"}) as server:
        yield server


def test_dockerfile_passes_hadolint():
    assert run_successfully(SCRIPTS / "hadolint", REPOSITORY / "Dockerfile") == ""


def test_health_check_passes_only_with_ready_server(server):
    _python, *arguments = json.loads(re.search(r"HEALTHCHECK .*?CMD (.*)", DOCKERFILE.replace("\\\n", ""))[1])

    def get_exit_status(port):
        environment = {**os.environ, "RADVQA_PORT": str(port)}
        return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True).returncode

    assert (get_exit_status(server.port), get_exit_status(find_free_port())) == (0, 1)


def test_compose_files_match_schema():
    assert "ok" in run_successfully(
        SCRIPTS / "check-jsonschema", "--builtin-schema", "compose-spec", *COMPOSE_FILES
    )


def test_compose_publishes_on_loopback_and_mounts_existing_directories():
    for service in read_yaml("compose.yaml")["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        directories = [volume.split(":")[0] for volume in service["volumes"] if volume.startswith(".")]
        assert all((DOCKER / directory).is_dir() for directory in directories)


def test_deployment_files_use_known_variables_and_current_version():
    text = DOCKERFILE + "".join(path.read_text() for path in DOCKER.rglob("*.yaml"))
    assert find_unknown_variables(re.findall(r"RADVQA_\w+", text)) == []
    assert set(re.findall(r"(?:image: radvqa:|newTag: )([\d.]+)", text)) == {metadata.version("radvqa")}


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_manifest_matches_strict_kubernetes_schema(manifest):
    assert kubernetes_validate.validate(manifest, KUBERNETES_VERSION, strict=True) == KUBERNETES_VERSION
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate({**manifest, "mistyped": 1}, KUBERNETES_VERSION, strict=True)


def test_service_budget_and_autoscaler_select_deployment():
    labels = DEPLOYMENT["spec"]["template"]["metadata"]["labels"]
    assert read_yaml("kubernetes/service.yaml")["spec"]["selector"] == labels
    assert read_yaml("kubernetes/disruption-budget.yaml")["spec"]["selector"]["matchLabels"] == labels
    target = read_yaml("kubernetes/autoscaler.yaml")["spec"]["scaleTargetRef"]
    assert target["name"] == DEPLOYMENT["metadata"]["name"]


@for_each_pod
def test_pod_probes_pass_without_key(server, pod):
    [container] = pod["containers"]
    paths = [probe["httpGet"]["path"] for name, probe in container.items() if name.endswith("Probe")]
    assert {server.http.get(path).status_code for path in paths} == {200}


@for_each_pod
def test_pod_grace_period_covers_drain_and_slowest_request(pod):
    [container] = pod["containers"]
    [drain_s] = [
        int(variable["value"]) for variable in container["env"] if variable["name"] == "RADVQA_DRAIN_S"
    ]
    probe = container["readinessProbe"]
    assert drain_s > probe["periodSeconds"] * probe["failureThreshold"]
    assert pod["terminationGracePeriodSeconds"] > drain_s + Settings.deadline_s + Settings.upload_stall_s


def test_inference_service_uses_standard_mode_and_its_name_is_served(server):
    service = read_yaml("kubernetes/inference-service.yaml")["metadata"]
    assert service["annotations"]["serving.kserve.io/deploymentMode"] == "Standard"
    response = server.http.get(
        f"/v2/models/{service['name']}/ready", headers={"Authorization": "Bearer secret"}
    )
    assert response.status_code == 200


@for_each_pod
def test_pod_registry_is_writable_without_fs_group(pod):
    job_pod = read_yaml("kubernetes/registry-owner.yaml")["spec"]["template"]["spec"]
    [job_container], [container] = job_pod["containers"], pod["containers"]
    user = re.search(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)[1]
    [mount] = job_container["volumeMounts"]
    assert "registry-owner.yaml" in RESOURCES
    assert job_container["command"] == ["chown", f"{user}:{user}", mount["mountPath"]]
    assert mount in container["volumeMounts"] and job_pod["volumes"][0] in pod["volumes"]


@for_each_pod
def test_pod_exposes_grpc_port_and_has_writable_spool(pod):
    [container] = pod["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert container["args"] == ["serve", "--grpc-port", str(ports["grpc"])]
    assert "--grpc-port" in assert_succeeds("serve", "--help")
    assert "/tmp" in [mount["mountPath"] for mount in container["volumeMounts"]]


@for_each_pod
def test_pod_takes_audit_key_from_secret(pod):
    [container] = pod["containers"]
    variables = {variable["name"]: variable for variable in container["env"]}
    assert variables["RADVQA_AUDIT_KEY"]["valueFrom"]["secretKeyRef"]["key"] == "audit-key"


def test_compose_read_only_service_can_write_audit_key_and_spool():
    volumes = read_yaml("compose.yaml")["services"]["radvqa"]["volumes"]
    assert re.search(r"useradd .*--create-home radvqa", DOCKERFILE)
    assert {"/home/radvqa", "/tmp"} <= {volume.partition(":")[2] for volume in volumes}


def test_dockerfile_installs_grpc_extra_from_wheels_on_project_python():
    python_version = (REPOSITORY / ".python-version").read_text().strip()
    assert set(re.findall(r"FROM python:([\d.]+)", DOCKERFILE)) == {python_version}
    installs = re.findall(r"pip install .*", DOCKERFILE)
    assert installs and all("--only-binary :all:" in line and "grpc" in line for line in installs)
