import pytest

from support.interfaces import PLANE_QUESTION, list_metric_labels, send_invalid_requests
from support.release import RELEASED_IMAGES, read_snapshot

IMAGE = (RELEASED_IMAGES / "bar.png").read_bytes()
RELEASED_OPENAPI = read_snapshot("openapi.json")
OPERATIONS = [(path, method) for path, methods in RELEASED_OPENAPI["paths"].items() for method in methods]
# Raw image bodies are still accepted, but client generators reject these media types in the document.
UNDECLARED_FEATURES = {("request", "application/dicom"), ("request", "image/*")}


def list_property_paths(document, schema, prefix=""):
    """Return the dotted path of every property that a JSON schema declares, at any depth."""
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    paths = set()
    for name, child in schema.get("properties", {}).items():
        paths |= {prefix + name} | list_property_paths(document, child, f"{prefix}{name}.")
    for child in [*schema.get("anyOf", []), *schema.get("allOf", []), *filter(None, [schema.get("items")])]:
        paths |= list_property_paths(document, child, prefix)
    return paths


def list_operation_features(document, path, method):
    """Return the media types and fields of an operation's request and successful response."""
    operation = document["paths"][path][method]
    features = {("request", parameter["name"]) for parameter in operation.get("parameters", [])}
    bodies = {"request": operation.get("requestBody", {}), "response": operation["responses"]["200"]}
    for direction, body in bodies.items():
        for media_type, content in body.get("content", {}).items():
            fields = list_property_paths(document, content.get("schema", {}))
            features |= {(direction, name) for name in (media_type, *fields)}
    return features


@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_openapi_keeps_released_operation(released_server, path, method):
    actual = list_operation_features(released_server.http.get("/openapi.json").json(), path, method)
    assert list_operation_features(RELEASED_OPENAPI, path, method) - actual <= UNDECLARED_FEATURES


@pytest.mark.parametrize("media_type", ["application/dicom", "image/png"])
def test_raw_image_body_with_query_fields_is_answered(released_server, media_type):
    response = released_server.http.post(
        "/v1/answer", params={"question": PLANE_QUESTION}, content=IMAGE, headers={"Content-Type": media_type}
    )
    assert response.json()["answers"][0]["answer"] == "sagittal"


def test_invalid_requests_keep_released_statuses_and_codes(released_server):
    assert send_invalid_requests(released_server.http, IMAGE) == read_snapshot("http_errors.json")


def test_metrics_keep_released_names_and_labels(released_server):
    released_server.http.post("/v1/answer", files={"image": IMAGE}, data={"question": PLANE_QUESTION})
    actual = list_metric_labels(released_server.http.get("/metrics").text)
    for name, expected in read_snapshot("metrics.json").items():
        assert actual[name]["type"] == expected["type"]
        assert actual[name]["labels"].keys() == expected["labels"].keys(), name
        # The values of `topic` and `precision` depend on the bundle and the device.
        for label in expected["labels"].keys() - {"topic", "precision"}:
            assert set(expected["labels"][label]) <= set(actual[name]["labels"][label]), (name, label)
