"""The replies of GET /v1/models and GET /v1/models/{name}."""

import time
from functools import lru_cache
from typing import Literal

from pydantic import BaseModel, Field

from radvqa import NOTICE
from radvqa.bundle.manifest import Manifest
from radvqa.bundle.storage import read_manifest
from radvqa.engine import Device, describe_tasks
from radvqa.errors import RadvqaError
from radvqa.questions import Vocabulary
from radvqa.registry import Version
from radvqa.schemas import ModelId, TaskInfo
from radvqa.server.model_manager import SERVICE_NAME, ModelManager


class ModelDescription(BaseModel):
    readable: bool = Field(description="False when its manifest or vocabulary is damaged or too new.")
    description: str = ""
    scores: dict[str, float] = {}
    tasks: dict[str, TaskInfo] = Field({}, description="By name, which is an answer's `topic`.")
    questions: dict[str, list[str]] = Field({}, description="Examples of what it answers, by task.")


class ModelEntry(ModelDescription):
    name: str
    version: int
    aliases: list[str] = Field(description="The aliases under which this server answers with it now.")
    device: Device | None = Field(description="Where it runs; null while it is not loaded.")


class OpenAiModel(BaseModel):
    id: str = Field(description="A value for the field `model`.")
    object: Literal["model"] = "model"
    created: int = Field(description="The time of this reply.")
    owned_by: str = SERVICE_NAME


class ModelListResponse(BaseModel):
    aliases: dict[str, ModelId] = Field(description="What this server answers with now.")
    canary_share: float
    models: list[ModelEntry]
    object: Literal["list"] = "list"
    data: list[OpenAiModel] = Field(
        description="For OpenAI clients: the aliases, then the readable versions."
    )
    notice: str = NOTICE


def list_models(models: ModelManager) -> ModelListResponse:
    """Describe the registry's versions, and any loaded one that has left the registry. Reads files."""
    engines = {engine.model: engine for _, engine in models.list_engines()}
    aliases = {alias: engine.model for alias, engine in models.aliases.items()}
    versions = {version.id: version for version in models.list_versions()}

    entries = []
    for model_id in versions | engines:
        engine = engines.get(model_id)
        try:
            description = (
                _describe_bundle(engine.manifest, engine.vocabulary)
                if engine
                else _read_description(versions[model_id])
            )
        except RadvqaError, OSError, ValueError:
            description = ModelDescription(readable=False)
        entries.append(
            ModelEntry(
                **dict(model_id),
                **dict(description),
                aliases=[alias for alias, target in aliases.items() if target == model_id],
                device=engine.device if engine else None,
            )
        )
    names = [*aliases, *(f"{entry.name}:{entry.version}" for entry in entries if entry.readable)]
    return ModelListResponse(
        aliases=aliases,
        canary_share=models.canary_share,
        models=entries,
        data=[OpenAiModel(id=name, created=int(time.time())) for name in names],
    )


async def find_openai_model(models: ModelManager, name: str) -> OpenAiModel:
    """Raise `NotFoundError` unless a chat request may name this model. It loads nothing."""
    if name not in models.aliases and models.parse_model_name(name):
        await models.resolve_version(name)
    return OpenAiModel(id=name, created=int(time.time()))


@lru_cache(maxsize=256)  # A Version compares by its content.
def _read_description(version: Version) -> ModelDescription:
    return _describe_bundle(read_manifest(version.directory), Vocabulary.load(version.directory))


def _describe_bundle(manifest: Manifest, vocabulary: Vocabulary) -> ModelDescription:
    tasks = describe_tasks(manifest, vocabulary)
    return ModelDescription(
        readable=True,
        description=manifest.description,
        scores=manifest.scores,
        tasks=tasks,
        questions={name: task.examples for name, task in tasks.items()},
    )
