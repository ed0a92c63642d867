"""Serves the question classifier of HCP-MIC (section 4.1), for a bundle that was trained with it."""

import json
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

from radvqa.bundle.spec import Spec
from radvqa.questions.intent import Intent

ROUTER_DIRECTORY = "router"
GRAPH_FILE = "router.onnx"
TOKENIZER_FILE = "tokenizer.json"
SPEC_FILE = "router.json"
TOKENS_INPUT = "tokens"  # int64 [batch, tokens], unpadded
LOGITS_OUTPUT = "logits"  # float32 [batch, 3], in the order of QUESTION_CLASSES
MAX_TOKEN_COUNT = 128

QuestionClass = Literal["asks_if_normal", "asks_if_abnormal", "open"]
QUESTION_CLASSES: tuple[QuestionClass, ...] = get_args(QuestionClass)


class RouterSpec(Spec):
    """`router.json`. A class that is less probable than `min_probability` is not predicted."""

    classes: tuple[QuestionClass, ...] = QUESTION_CLASSES
    min_probability: float


def get_question_class(intent: Intent) -> QuestionClass:
    """Return the paper's class of a question about the image's health."""
    if intent.operation != "verify":
        return "open"
    return "asks_if_abnormal" if intent.positive_answer == "yes" else "asks_if_normal"


class QuestionClassifier:
    """Safe to share between threads. Each question runs alone, so no batch can change its class."""

    def __init__(self, router_directory: Path, min_probability: float) -> None:
        self._min_probability = min_probability
        self._tokenizer = Tokenizer.from_file(str(router_directory / TOKENIZER_FILE))
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = ort.InferenceSession(
            router_directory / GRAPH_FILE, options, providers=["CPUExecutionProvider"]
        )

    @classmethod
    def load(cls, bundle_directory: Path) -> Self | None:
        """Return a bundle's classifier, or None if it has none with the paper's three classes.

        The grammar replaces the other routers of format 1, which predicted a task and a form.
        """
        router_directory = bundle_directory / ROUTER_DIRECTORY
        if not router_directory.is_dir():
            return None
        spec = json.loads((router_directory / SPEC_FILE).read_bytes())
        if len(spec["classes"]) != len(QUESTION_CLASSES) or None in spec["classes"]:
            return None
        return cls(router_directory, spec["min_probability"])

    def predict_class(self, text: str) -> QuestionClass | None:
        """Return the class of a question's normalized text, or None if no class is probable enough."""
        tokens = self._tokenizer.encode(text).ids[:MAX_TOKEN_COUNT]
        (logits,) = self._session.run([LOGITS_OUTPUT], {TOKENS_INPUT: np.array([tokens], np.int64)})[0]
        probability = 1 / np.exp(logits - logits.max()).sum()
        return QUESTION_CLASSES[int(logits.argmax())] if probability >= self._min_probability else None
