"""What the two peers share: the interface of a pipeline, and vectorized top-5 retrieval."""

from abc import ABC, abstractmethod

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize

CANDIDATE_COUNT = 5

Answer = dict[str, list[int] | list[float]]


class Pipeline(nn.Module, ABC):
    @abstractmethod
    def preprocess_image(self, image: Image.Image) -> Tensor:
        """Return an RGB image as the network's input."""

    @abstractmethod
    def forward(self, images: Tensor, questions: list[str]) -> list[Answer]: ...


class Retrieval(nn.Module):
    """Orders the five best classes by their nearest case, with one matrix product."""

    vectors: Tensor
    labels: Tensor

    def __init__(self, case_count: int, dimensions: int, class_count: int) -> None:
        super().__init__()
        self.register_buffer("vectors", normalize(torch.randn(case_count, dimensions)))
        self.register_buffer("labels", torch.arange(case_count) % class_count)

    def forward(self, features: Tensor, logits: Tensor) -> list[Answer]:
        similarities = normalize(features) @ self.vectors.T
        probabilities, best = logits.softmax(1).topk(CANDIDATE_COUNT)
        nearest = similarities[:, None].masked_fill(self.labels != best[..., None], -1).amax(2)
        order = nearest.argsort(1, descending=True)
        return build_answers(best.gather(1, order), probabilities.gather(1, order))


def build_answers(classes: Tensor, probabilities: Tensor) -> list[Answer]:
    pairs = zip(classes.tolist(), probabilities.tolist(), strict=True)
    return [{"candidates": candidates, "probabilities": scores} for candidates, scores in pairs]


def is_closed_question(question: str) -> bool:
    """Return what a trained classifier would predict. The peer's own has random weights."""
    return question.lower().startswith(("is ", "are ", "does ", "do ", "was ", "were "))
