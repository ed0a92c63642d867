"""Trains HCP-MIC's question classifier on a data set's own questions and on generated ones."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from radvqa.errors import InvalidInputError
from radvqa.questions.classifier import MAX_TOKEN_COUNT, QUESTION_CLASSES, TOKENIZER_FILE
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.networks import OptimizerConfig
from radvqa_training.config.questions import QuestionSettings
from radvqa_training.questions.classifier import QuestionNetwork, build_encoder
from radvqa_training.questions.wordings import label_questions
from radvqa_training.trainer import distributed
from radvqa_training.trainer.loop import CHECKPOINT_FILE, Batch, Objective, train

RUN_SUBDIRECTORY = "questions"
WEIGHTS_FILE = "weights.safetensors"
CONFIG_FILE = "config.json"
CHECKS_FILE = "checks.txt"  # Questions on which export compares int8 with torch.

_CHECKED_QUESTION_COUNT = 400
_LABEL_SMOOTHING = 0.05


def fit_router(settings: QuestionSettings, questions: Iterable[str], run_directory: Path, seed: int) -> None:
    """Train the classifier into `run_directory`, unless that is done. `questions` are the data's own."""
    directory = run_directory / RUN_SUBDIRECTORY
    if (directory / WEIGHTS_FILE).exists():
        return
    examples = label_questions(questions, settings.wordings, seed)
    if len({question_class for _, question_class in examples}) < len(QUESTION_CLASSES):
        raise InvalidInputError(
            "bad_setting",
            "The questions do not cover the classifier's three classes. Raise questions.wordings.",
        )
    texts = [text for text, _ in examples]

    torch.manual_seed(seed)
    encoder, tokenizer = build_encoder(settings, texts)
    network = QuestionNetwork(encoder)
    tokens = [encoding.ids[:MAX_TOKEN_COUNT] for encoding in tokenizer.encode_batch(texts)]
    targets = [QUESTION_CLASSES.index(question_class) for _, question_class in examples]
    config = OptimizerConfig(
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        warm_up_epochs=0.05 * settings.epochs,
        weight_decay=0.01,
        clip_norm=1.0,
    )
    train(_QuestionObjective(network, tokens, targets), config, directory, seed)

    if distributed.is_main_process():
        tokenizer.save(str(directory / TOKENIZER_FILE), pretty=False)
        encoder.config.to_json_file(directory / CONFIG_FILE)
        checked_texts = list(dict.fromkeys(texts))[:_CHECKED_QUESTION_COUNT]
        (directory / CHECKS_FILE).write_text("\n".join(checked_texts), encoding="utf-8")
        # The weights are written last, because they mark the fit as complete.
        with write_atomically(directory / WEIGHTS_FILE) as temporary_path:
            save_file(network.cpu().state_dict(), temporary_path)
        (directory / CHECKPOINT_FILE).unlink(missing_ok=True)
    distributed.synchronize()


class _QuestionObjective(Objective):
    def __init__(self, network: QuestionNetwork, tokens: Sequence[list[int]], targets: list[int]) -> None:
        device = distributed.get_device()
        self.model = network
        self.example_count = len(targets)
        self._tokens = pad_sequence([torch.tensor(ids) for ids in tokens], batch_first=True).to(device)
        lengths = torch.tensor([len(ids) for ids in tokens], device=device)
        self._mask = torch.arange(self._tokens.shape[1], device=device) < lengths[:, None]
        self._targets = torch.tensor(targets, device=device)

    def compute_metrics(self, model: nn.Module, batch: Batch) -> Mapping[str, Tensor]:
        logits = model(self._tokens[batch.indices], self._mask[batch.indices])
        targets = self._targets[batch.indices]
        return {
            "loss": nn.functional.cross_entropy(logits, targets, label_smoothing=_LABEL_SMOOTHING),
            "accuracy": (logits.argmax(1) == targets).float().mean(),
        }
