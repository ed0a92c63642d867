"""Turns a data set's labels into questions, so that every metric is measured through the serving engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from radvqa.questions import load_base_vocabulary
from radvqa_training.data.custom_tasks import CustomTasks, define_custom_tasks
from radvqa_training.data.evidence import ImageEvidence, collect_evidence
from radvqa_training.data.records import (
    DIAGNOSIS_TASK,
    DOMAIN_TASK,
    NORMAL,
    NORMALITY_TASK,
    ImageFile,
    Record,
    get_patient_side,
)
from radvqa_training.evaluation.outcomes import Probe

NORMALITY_QUESTION = "Is this image normal?"
PRESENCE_QUESTIONS = {"finding": "Is there {}?", "anatomy": "Is the {} visible?"}
SIDE_QUESTION = "Which side is the {} on?"
UNKNOWN_DOMAIN = "unknown"
# Only in this domain does a box's position give the patient's side, and the heart has none.
SIDED_DOMAIN = "chest_radiograph"
MIDLINE_FINDINGS = ("cardiomegaly",)


@dataclass(frozen=True)
class Probes:
    """The probes of one split. A normality probe's label is `DIAGNOSIS_TASK` if a diagnosis is named."""

    presence: list[Probe]
    normality: list[Probe]
    side: list[Probe]


def build_probes(records: Sequence[Record]) -> Probes:
    """Return a probe for each state and side that `records` give, and for each normal or abnormal image."""
    known_labels = {
        (task, label) for task, labels in load_base_vocabulary().labels.items() for label in labels
    }
    custom_tasks = define_custom_tasks(records, known_labels)
    probes = Probes([], [], [])
    for image, evidence in collect_evidence(records, custom_tasks).items():
        domain = evidence.get_known_label(DOMAIN_TASK) or UNKNOWN_DOMAIN
        probes.presence.extend(_build_presence_probes(image, evidence, domain, custom_tasks))
        if normality := evidence.get_known_label(NORMALITY_TASK):
            label = DIAGNOSIS_TASK if evidence.list_label_statements(DIAGNOSIS_TASK) else normality
            expected = "yes" if normality == NORMAL else "no"
            probes.normality.append(Probe(image, NORMALITY_QUESTION, expected, NORMALITY_TASK, label, domain))
        probes.side.extend(
            Probe(image, SIDE_QUESTION.format(label), get_patient_side(boxes), "side", label, domain)
            for label, boxes in evidence.boxes.get("finding", {}).items()
            if domain == SIDED_DOMAIN and label not in MIDLINE_FINDINGS
        )
    return probes


def _build_presence_probes(
    image: ImageFile, evidence: ImageEvidence, domain: str, custom_tasks: CustomTasks
) -> Iterator[Probe]:
    for task in evidence.states:
        for label, state in evidence.get_states(task, include_implied=False).items():
            is_custom = task in custom_tasks.questions
            question = (
                custom_tasks.get_affirmative_question(task)
                if is_custom
                else PRESENCE_QUESTIONS[task].format(label)
            )
            yield Probe(image, question, "yes" if state else "no", task, label, domain)
