"""HCP-MIC as published: BERT-base routes, then a ResNet-34 or a BBN-ResNeSt-50 with retrieval answers."""

import copy
import re

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import v2
from transformers import BertConfig, BertModel

from benchmarks.peers.pipeline import Answer, Pipeline, Retrieval, build_answers, is_closed_question

# The size of VQA-Med 2020.
CASE_COUNT = 4000
FINDING_COUNT = 330


class BilateralResNeSt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        backbone = timm.create_model("resnest50d", num_classes=0, global_pool="")
        *shared, last = backbone.get_submodule("layer4").children()
        backbone.layer4 = nn.Sequential(*shared)
        self.backbone = backbone
        self.branches = nn.ModuleList([last, copy.deepcopy(last)])
        self.classifier = nn.Linear(2 * 2048, FINDING_COUNT)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.backbone(images)
        features = torch.cat([branch(hidden).mean((2, 3)) for branch in self.branches], dim=1)
        return features, self.classifier(features)


class PaperPipeline(Pipeline):
    def __init__(self) -> None:
        super().__init__()
        self.bert = BertModel(BertConfig())
        self.question_head = nn.Sequential(nn.Linear(768, 256), nn.ReLU(), nn.Linear(256, 3))
        self.normality = timm.create_model("resnet34", num_classes=2)
        self.findings = BilateralResNeSt()
        self.retrieval = Retrieval(CASE_COUNT, 2 * 2048, FINDING_COUNT)
        self._transform = v2.Compose(
            [
                v2.Resize(256),
                v2.CenterCrop(224),
                v2.PILToTensor(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def preprocess_image(self, image: Image.Image) -> Tensor:
        return torch.as_tensor(self._transform(image))

    def forward(self, images: Tensor, questions: list[str]) -> list[Answer]:
        tokens = _tokenize_questions(questions, self.bert.config.vocab_size).to(images.device)
        self.question_head(self.bert(tokens, tokens > 0).pooler_output).argmax(1).tolist()
        closed_indices = [index for index, question in enumerate(questions) if is_closed_question(question)]
        open_indices = [index for index in range(len(questions)) if index not in closed_indices]
        answers: list[Answer] = []
        if closed_indices:
            probabilities, classes = self.normality(images[closed_indices]).softmax(1).topk(2)
            answers += build_answers(classes, probabilities)
        if open_indices:
            answers += self.retrieval(*self.findings(images[open_indices]))
        answers_by_index = dict(zip(closed_indices + open_indices, answers, strict=True))
        return [answers_by_index[index] for index in range(len(questions))]


def _tokenize_questions(questions: list[str], vocabulary_size: int) -> Tensor:
    """Return token ids, padded with 0. One token for each word is at most what WordPiece would give."""
    sequences = [["[CLS]", *re.findall(r"\w+|\S", question), "[SEP]"] for question in questions]
    ids = [torch.tensor([1 + hash(word) % (vocabulary_size - 1) for word in words]) for words in sequences]
    return nn.utils.rnn.pad_sequence(ids, batch_first=True)
