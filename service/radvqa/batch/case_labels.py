"""Converts the cells of an `add-cases` row to a bundle's labels."""

from radvqa.batch.labels import classify_finding
from radvqa.bundle.manifest import Manifest
from radvqa.bundle.tasks import MulticlassSpec, RetrievalRankedSpec
from radvqa.errors import InvalidInputError
from radvqa.questions import Vocabulary, normalize_spelling
from radvqa.utils.tables import TableRow
from radvqa.utils.text import escape_control_characters

# The finding columns label these two tasks. Every other multiclass task has a column of its own name.
DIAGNOSIS_TASK = "abnormality"
NORMALITY_TASK = "normality"
FINDING_COLUMNS = ("finding", "abnormality")
STANDARD_TASK_COLUMNS = ("modality", "plane", "organ")
MAX_TEXT_CHARACTERS = 200


class CaseLabeler:
    """Resolves rows to labels, and collects the findings that the bundle's vocabulary lacks."""

    def __init__(self, vocabulary: Vocabulary, manifest: Manifest) -> None:
        self._vocabulary = vocabulary
        self._new_findings: dict[str, str] = {}  # By normalized spelling.
        multiclass_tasks = {name for name, task in manifest.tasks.items() if isinstance(task, MulticlassSpec)}
        custom_tasks = multiclass_tasks - {NORMALITY_TASK, *FINDING_COLUMNS, *STANDARD_TASK_COLUMNS}
        self._task_columns = (*STANDARD_TASK_COLUMNS, *sorted(custom_tasks))
        self.columns = (*FINDING_COLUMNS, *self._task_columns)
        # Only the votes of neighbors can give probability to a label that the network was not trained on.
        diagnosis = manifest.tasks.get(DIAGNOSIS_TASK)
        self._accepts_new_findings = isinstance(diagnosis, RetrievalRankedSpec | MulticlassSpec) and any(
            calibration.neighbor_weight for calibration in diagnosis.domains.values()
        )

    @property
    def new_findings(self) -> list[str]:
        return list(self._new_findings.values())

    def resolve_labels(self, row: TableRow) -> dict[str, list[str]]:
        """Return, for each task that `row` has a cell for, the labels among which the true one lies."""
        labels = {
            task: self._resolve_task_labels(task, text)
            for task in self._task_columns
            if (text := row.cells[task])
        }
        if finding := next(filter(None, (row.cells[column] for column in FINDING_COLUMNS)), None):
            labels |= self._resolve_finding(" ".join(finding.lower().split()))
        if not labels:
            raise _build_row_error(
                f"there is no label. Fill in one of: finding, {', '.join(self._task_columns)}."
            )
        return labels

    def build_vocabulary(self) -> Vocabulary:
        """Return the vocabulary with the new findings of the rows resolved so far."""
        if not self._new_findings:
            return self._vocabulary
        return self._vocabulary.add_labels(DIAGNOSIS_TASK, self.new_findings)

    def _resolve_task_labels(self, task: str, text: str) -> list[str]:
        if task not in self._vocabulary.labels:
            raise _build_row_error(f"this model does not answer about the {task}. Leave that column out.")
        if label := self._vocabulary.find_label(task, text):
            return [label]
        spelling = normalize_spelling(text)
        for term in self._vocabulary.terms:  # A broader term, such as "MRI", gives a set of labels.
            if term.task == task and spelling in map(normalize_spelling, (term.name, *term.phrases)):
                return [*term.labels, *term.unsure]
        raise _build_row_error(
            f"the {task} '{text}' is not one of: {'; '.join(self._vocabulary.labels[task])}."
        )

    def _resolve_finding(self, text: str) -> dict[str, list[str]]:
        kind = classify_finding(text)
        if kind == "ambiguous":
            raise _build_row_error(
                f"'{text}' is not a finding. Name the finding, write 'normal', or leave it empty."
            )
        labels = {DIAGNOSIS_TASK: [self._resolve_diagnosis(text)]} if kind == "named" else {}
        if NORMALITY_TASK in self._vocabulary.labels:
            labels[NORMALITY_TASK] = ["normal" if kind == "normal" else "abnormal"]
        return labels

    def _resolve_diagnosis(self, text: str) -> str:
        if label := self._vocabulary.find_label(DIAGNOSIS_TASK, text):
            return label
        if not self._accepts_new_findings:
            raise _build_row_error(
                f"'{text}' is new, and this model names only the findings that it was trained on."
            )
        validate_shown_text("finding", text)
        return self._new_findings.setdefault(normalize_spelling(text), text)


def validate_shown_text(column: str, text: str) -> None:
    """Refuse a cell that is unfit to be shown in replies."""
    if len(text) > MAX_TEXT_CHARACTERS or escape_control_characters(text) != text:
        raise _build_row_error(
            f"the {column} must be at most {MAX_TEXT_CHARACTERS} characters, with no control codes."
        )


def _build_row_error(detail: str) -> InvalidInputError:
    return InvalidInputError("invalid_table", detail)
