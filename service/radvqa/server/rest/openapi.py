"""The parts of the OpenAPI document that FastAPI cannot infer from routes that read their own bodies."""

from collections.abc import Collection, Iterable
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from radvqa.limits import MAX_QUESTION_CHARACTERS, MAX_QUESTIONS
from radvqa.server.rest.errors import PROBLEM_JSON, Problem
from radvqa.server.rest.middleware import is_public_path
from radvqa.server.rest.negotiation import JSON
from radvqa.server.rest.request_parser import ImageFields

type Schema = dict[str, Any]

BINARY: Schema = {"type": "string", "format": "binary"}

_REFERENCE_TEMPLATE = "#/components/schemas/{model}"
_FILES: Schema = {
    "type": "array",
    "items": BINARY,
    "minItems": 1,
    "description": "DICOM files, a zip or NIfTI.",
}
_QUESTION: Schema = {"type": "string", "minLength": 1, "maxLength": MAX_QUESTION_CHARACTERS}
_QUESTIONS: Schema = {
    "type": "array",
    "description": "One or more questions about the image.",
    "items": _QUESTION,
    "minItems": 1,
    "maxItems": MAX_QUESTIONS,
    "examples": [["what imaging modality is this?"]],
}


def describe_errors(body: type[BaseModel] = Problem) -> dict[int | str, Schema]:
    content = {PROBLEM_JSON if body is Problem else JSON: {"schema": _build_reference(body)}}
    return {
        "4XX": {"description": "The request is refused.", "content": content},
        "5XX": {"description": "The server cannot answer now.", "content": content},
    }


def describe_path_parameters(path: str) -> list[Schema]:
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}, "example": example}
        for name, example in (("name", "production"), ("version", "1"))
        if f"{{{name}}}" in path
    ]


def describe_json_body(model: type[BaseModel]) -> Schema:
    return {"requestBody": {"required": True, "content": {JSON: {"schema": _build_reference(model)}}}}


def describe_upload(field_names: Collection[str], *, is_study: bool = False) -> Schema:
    """Describe a body of an image, or of the files of a study, and the `ImageFields` in `field_names`."""
    schemas = ImageFields.model_json_schema()["properties"]
    options = {name: _drop_null(schemas[name]) for name in field_names if name != "question"}
    has_question = "question" in field_names

    def build_schema(image: Schema, question: Schema, options: Schema) -> Schema:
        required = {"image": image} | ({"question": question} if has_question else {})
        return {"type": "object", "properties": required | options, "required": [*required]}

    # Swagger UI invents and sends a value for an input that has no default. An empty one means the default.
    form_options = {
        name: schema if "default" in schema else schema | {"examples": [""]}
        for name, schema in options.items()
    }
    content = {
        "multipart/form-data": {
            "schema": build_schema(_FILES if is_study else BINARY, _QUESTIONS, form_options),
            # Otherwise Swagger UI joins the questions with commas.
            "encoding": {"question": {"style": "form", "explode": True}} if has_question else {},
        },
        JSON: {
            "schema": build_schema(
                {"type": "string", "contentEncoding": "base64"}, {"anyOf": [_QUESTION, _QUESTIONS]}, options
            ),
            "example": {"image": "the file as base64"}
            | ({"question": _QUESTIONS["examples"][0]} if has_question else {}),
        },
    }
    if is_study:
        del content[JSON]
    return {"requestBody": {"required": True, "content": content}}


def extend_document(app: FastAPI, models: Iterable[type[BaseModel]], *, has_keys: bool) -> None:
    """Add the schemas of `models`, and the API keys, which are checked where FastAPI cannot see them."""
    build_base_document = app.openapi

    def build_document() -> Schema:
        document = build_base_document()
        _, schemas = models_json_schema(
            [(model, "validation") for model in models], ref_template=_REFERENCE_TEMPLATE
        )
        document["components"]["schemas"] |= schemas["$defs"]
        if has_keys:
            document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            for path, operations in document["paths"].items():
                for operation in operations.values():
                    operation["security"] = [] if is_public_path(path) else [{"key": []}]
        return document

    app.openapi = build_document  # type: ignore[method-assign]


def _build_reference(model: type[BaseModel]) -> Schema:
    return {"$ref": _REFERENCE_TEMPLATE.format(model=model.__name__)}


def _drop_null(schema: Schema) -> Schema:
    """Return the schema of an optional field without null, which a form cannot send."""
    remainder = {
        key: value for key, value in schema.items() if key not in ("anyOf", "title") and value is not None
    }
    value_schema: Schema = schema.get("anyOf", [{}])[0]
    return remainder | value_schema
