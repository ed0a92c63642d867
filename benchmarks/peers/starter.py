"""The measured model's indexed network, as training builds it from the recipe in the bundle's lineage."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from benchmarks.peers.pipeline import Answer, Pipeline, Retrieval
from radvqa.bundle.storage import read_manifest
from radvqa.questions import Vocabulary
from radvqa.retrieval.vector_index import VectorIndex
from radvqa_training.config.networks import NetworkSettings
from radvqa_training.config.tasks import TaskDefinition, TaskSettings
from radvqa_training.data.records import DIAGNOSIS_TASK
from radvqa_training.models.image_network import ImageNetwork


class StarterPipeline(Pipeline):
    """Ranks the diagnoses for every question, with no parsing."""

    def __init__(self, bundle_directory: Path) -> None:
        super().__init__()
        manifest = read_manifest(bundle_directory)
        recipe: dict[str, Any] = manifest.lineage.recipe
        settings = NetworkSettings.model_validate(recipe["networks"][manifest.retrieval.graph])
        labels = tuple(Vocabulary.load(bundle_directory).labels[DIAGNOSIS_TASK])
        task = TaskDefinition(DIAGNOSIS_TASK, labels, TaskSettings(type="retrieval_ranked"))
        self._preprocessing = manifest.retrieval_graph.preprocessing
        self.network = ImageNetwork(settings, self._preprocessing.size, [task], load_pretrained=False)

        index = VectorIndex.load(bundle_directory)
        self.whitening: nn.Module = nn.Identity()
        if index.whitening:
            self.whitening = nn.Linear(*reversed(index.whitening.projection.shape))
        self.retrieval = Retrieval(len(index), index.dimensions, len(labels))

    def preprocess_image(self, image: Image.Image) -> Tensor:
        return torch.tensor(self._preprocessing.resize_image(image)).permute(2, 0, 1)

    def forward(self, images: Tensor, questions: list[str]) -> list[Answer]:
        output = self.network(images)
        answers: list[Answer] = self.retrieval(self.whitening(output.features), output.logits[DIAGNOSIS_TASK])
        return answers
