"""The engine's answers, each beside what the data says."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from radvqa.schemas import Answer
from radvqa_training.data.official_metric import compute_bleu, is_accurate, normalize_answer
from radvqa_training.data.records import DIAGNOSIS_TASK, ImageFile, Row


def get_top_candidate(answer: Answer) -> str:
    """Return what a benchmark scores, whatever the status; blank if there is no candidate."""
    return answer.candidates[0].answer if answer.candidates else ""


@dataclass(frozen=True)
class RowOutcome:
    """The answer to one of the data set's own questions.

    Attributes:
        training_image_count: Of the diagnosis that the row names. None without the training rows.
        is_known_case: Whether one of those images is of the same case.
    """

    row: Row
    answer: Answer
    training_image_count: int | None = None
    is_known_case: bool | None = None

    @property
    def category(self) -> str:
        return self.row.category or self.answer.topic or "other"

    @property
    def is_yes_no(self) -> bool:
        return normalize_answer(self.row.answers[0]) in ("yes", "no")

    @property
    def asks_for_diagnosis(self) -> bool:
        return self.category == DIAGNOSIS_TASK and not self.is_yes_no

    @property
    def top_candidate(self) -> str:
        return get_top_candidate(self.answer)

    @property
    def is_stated(self) -> bool:
        return self.answer.status == "answered"

    @cached_property
    def is_correct(self) -> bool:
        return bool(self.top_candidate) and is_accurate(self.top_candidate, self.row.answers)

    @cached_property
    def is_in_top5(self) -> bool:
        return any(is_accurate(candidate.answer, self.row.answers) for candidate in self.answer.candidates)

    @cached_property
    def bleu(self) -> float:
        return compute_bleu(self.top_candidate, self.row.answers)


@dataclass(frozen=True)
class Probe:
    """A question that evaluation asks about a label of the data, and its `expected` answer."""

    image: ImageFile
    question: str
    expected: str
    task: str
    label: str
    domain: str


@dataclass(frozen=True)
class ProbeOutcome:
    """The answer to a probe. `stated` is None unless its status is `answered`."""

    probe: Probe
    stated: str | None
    top_candidate: str = ""
    yes_probability: float | None = None

    @classmethod
    def from_answer(cls, probe: Probe, answer: Answer) -> Self:
        probabilities = {candidate.answer: candidate.probability for candidate in answer.candidates}
        return cls(probe, answer.answer, get_top_candidate(answer), probabilities.get("yes"))
