"""Answers questions from one bundle. It knows nothing of HTTP or of registries."""

from radvqa.engine.client import EngineClient, InProcessClient
from radvqa.engine.engine import Engine
from radvqa.engine.input_processor import AnswerOptions, ParsedRequest, validate_questions
from radvqa.engine.messages import CoreStats, Device, DeviceChoice, ModelInput, ModelOutput
from radvqa.tasks.factory import describe_tasks

__all__ = [
    "AnswerOptions",
    "CoreStats",
    "Device",
    "DeviceChoice",
    "Engine",
    "EngineClient",
    "InProcessClient",
    "ModelInput",
    "ModelOutput",
    "ParsedRequest",
    "describe_tasks",
    "validate_questions",
]
