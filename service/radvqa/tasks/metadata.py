"""A file's header as evidence: vocabulary terms that are true of the image restrict or settle labels."""

from dataclasses import dataclass, replace
from typing import get_args

from radvqa.imaging.metadata import ImageMetadata, Modality
from radvqa.questions import Condition, Intent, Vocabulary
from radvqa.tasks.base import Prediction, ScoredAnswer, TaskContext, get_negative_answer
from radvqa.tasks.multiclass import MulticlassPrediction, MulticlassTask

# The probability that the pixels must give to labels that the header rules out, to disagree.
_STRONG_DISAGREEMENT = 0.9


@dataclass(frozen=True)
class HeaderEvidence:
    """What a header says about one multiclass task.

    Attributes:
        terms: By term name, each condition that the header asserts, most general first.
        combined: Their conjunction. It leaves out a term with which no label would remain.
        undetermined: The label sets of terms on which the header is silent, whatever `terms` imply.
        modality: The name of the header's modality term.
    """

    task: MulticlassTask
    terms: dict[str, Condition]
    combined: Condition
    undetermined: frozenset[frozenset[str]]
    modality: str | None

    def is_silent_on(self, intent: Intent) -> bool:
        """Return whether `intent` asks about an undetermined term: an absent tag is not a negative."""
        return intent.operation != "identify" and not self.undetermined.isdisjoint(intent.answers.values())

    def restrict(self, prediction: MulticlassPrediction) -> MulticlassPrediction:
        return self.task.exclude_labels(prediction, self.combined.fails)

    def settle(self, intent: Intent) -> ScoredAnswer | None:
        """Return the answer that the header determines without the pixels, if there is one."""
        # A term that the question names comes first: "t2" has no label with contrast, but a header can.
        conditions = sorted(self.terms.values(), key=lambda term: term.holds not in intent.answers.values())
        for condition in (*conditions, self.combined):
            if (answer := _find_entailed_answer(condition, intent)) is not None:
                others = [(other, 0.0) for other in intent.answers if other != answer]
                candidates = [(answer, 1.0), *(others if intent.operation != "identify" else [])]
                statements = self.task.list_statements(intent, answer)
                return ScoredAnswer(candidates, 1.0, statements=statements, source="metadata")
        return self._name_term(intent) if intent.operation == "identify" else None

    def list_contradictions(self, pixel_prediction: Prediction) -> list[str]:
        """Return the names of the terms that the pixels contradict strongly."""
        masses = self.task.compute_masses(
            pixel_prediction, {name: term.fails for name, term in self.terms.items()}
        )
        return [name for name, mass in masses.items() if mass >= _STRONG_DISAGREEMENT]

    def _name_term(self, intent: Intent) -> ScoredAnswer | None:
        """Answer an open question whose labels are finer than the header's terms: "ct", of six CT labels."""
        scope = frozenset[str]().union(*intent.answers.values())
        for name, term in self.terms.items():
            if term.holds and term.holds < scope:
                answer = min(term.holds) if len(term.holds) == 1 else name
                statements = [self.task.build_statement(answer, True)]
                return ScoredAnswer([(answer, 1.0)], 1.0, statements=statements, source="metadata")
        return None


def list_modality_conditions(vocabulary: Vocabulary) -> list[Condition]:
    """Return the condition of each modality that a header can name."""
    return [condition for name in get_args(Modality) for condition in vocabulary.get_conditions(name)]


def build_header_evidence(
    task: MulticlassTask, metadata: ImageMetadata, context: TaskContext
) -> HeaderEvidence | None:
    """Return what `metadata` says about `task`, or None if the vocabulary links none of its terms to it."""

    def select_conditions(names: tuple[str, ...]) -> dict[str, Condition]:
        get_conditions = context.vocabulary.get_conditions
        return {name: term for name in names for term in get_conditions(name) if term.task == task.name}

    terms = select_conditions(metadata.terms)
    if not terms:
        return None
    combined = Condition(task.name, frozenset(task.labels), frozenset(), "")
    for term in terms.values():
        if holds := combined.holds & term.holds:
            combined = replace(combined, holds=holds, fails=combined.fails | term.fails)
    undetermined = frozenset(term.holds for term in select_conditions(metadata.undetermined_terms).values())
    undetermined -= {term.holds for term in terms.values()}
    return HeaderEvidence(task, terms, combined, undetermined, metadata.modality)


def _find_entailed_answer(condition: Condition, intent: Intent) -> str | None:
    if intent.positive_answer and intent.answers[intent.positive_answer] <= condition.fails:
        return get_negative_answer(intent)
    possible = [answer for answer, labels in intent.answers.items() if not labels <= condition.fails]
    is_entailed = len(possible) == 1 and condition.holds and condition.holds <= intent.answers[possible[0]]
    return possible[0] if is_entailed else None
