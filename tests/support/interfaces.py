"""Reads external interfaces as plain data. These functions also made the release's snapshots."""

import ast
import re
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

PLANE_QUESTION = "what plane is this?"


def list_help_options(help_text):
    """Return each option of a `--help` text, with its default value and environment variable."""
    options = {}
    for entry in re.split(r"\n  (?=-)", help_text.partition("\nOptions:")[2].partition("\nCommands:")[0])[1:]:
        flags = re.findall(r"(?<![\w-])--?[a-z][\w-]*", re.split(r"\s{2,}|\n", entry)[0])
        unwrapped = " ".join(entry.split())
        details = dict(re.findall(r"(env var|default): ([^;\]]+)", unwrapped))
        options |= dict.fromkeys(flags, details)
    return options


def list_metric_labels(exposition):
    """Return each radvqa metric's type and, for each of its labels, the values that occur."""
    metrics = {}
    for family in text_string_to_metric_families(exposition):
        if family.name.startswith("radvqa_"):
            labels = defaultdict(set)
            for sample in family.samples:
                for label, value in sample.labels.items():
                    labels[label].add(value)
            metrics[family.name] = {
                "type": family.type,
                "labels": {label: sorted(values) for label, values in sorted(labels.items())},
            }
    return metrics


def list_string_literals(*source_directories):
    return {
        node.value
        for directory in source_directories
        for path in directory.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }


def send_invalid_requests(http, image):
    """Return the status and error code of the response to each kind of invalid request."""

    def post_answer(content=image, headers=None, **fields):
        data = {"question": PLANE_QUESTION} | fields
        return http.post("/v1/answer", files={"image": ("scan", content)}, data=data, headers=headers)

    def post_body(content_type, content):
        return http.post("/v1/answer", content=content, headers={"Content-Type": content_type})

    responses = {
        "no image": http.post("/v1/answer", json={"question": PLANE_QUESTION}),
        "no question": post_answer(question=[]),
        "blank question": post_answer(question=" "),
        "33 questions": post_answer(question=[PLANE_QUESTION] * 33),
        "long question": post_answer(question="a" * 2000),
        "text for a number": post_answer(min_confidence="high"),
        "unknown field": post_answer(speed="fast"),
        "unknown model": post_answer(model="absent"),
        "frame out of range": post_answer(frame=5),
        "half a window": post_answer(window_center=40),
        "empty file": post_answer(b""),
        "truncated file": post_answer(image[:200]),
        "text file": post_answer(b"This is a sentence, and not an image."),
        "report for a PNG": post_answer(headers={"Accept": "application/dicom"}),
        "foreign origin": post_answer(headers={"Origin": "https://example.org"}),
        "malformed JSON": post_body("application/json", b"{"),
        "invalid base64": http.post("/v1/answer", json={"image": "?", "question": PLANE_QUESTION}),
        "text body": post_body("text/plain", b"text"),
        "unknown route": http.get("/v1/absent"),
        "wrong method": http.get("/v1/answer"),
    }
    return {name: [response.status_code, response.json()["code"]] for name, response in responses.items()}
