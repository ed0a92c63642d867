"""What one row says about its image. The service's parser reads the question, and this module the answer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from radvqa.batch.labels import classify_finding
from radvqa.questions import Declined, Intent, QuestionParser, Term, Vocabulary, normalize_spelling
from radvqa_training.data.records import DIAGNOSIS_TASK, NORMALITY_TASK, Row

YES_NO = ("yes", "no")
HEALTH_TASKS = {DIAGNOSIS_TASK, NORMALITY_TASK}


@dataclass(frozen=True)
class LabelStatement:
    """A statement about a multiclass task.

    Attributes:
        known_labels: The labels of the base vocabulary that it allows. Empty for an unknown answer.
        name: The label that it becomes, unless the data has finer ones.
        is_label: It becomes a label in any case.
        is_open: It answers an open question, so `name` is the data's own choice of words.
        is_finer: It says more than its known labels: "knee" is musculoskeletal, but no synonym of "elbow".
    """

    task: str
    known_labels: frozenset[str]
    name: str | None = None
    is_label: bool = False
    is_open: bool = False
    is_finer: bool = False


@dataclass(frozen=True)
class StateStatement:
    """A statement that `labels` of a multilabel task are all positive, or all negative."""

    task: str
    labels: frozenset[str]
    state: bool


type Statement = LabelStatement | StateStatement


class StatementReader:
    """Reads rows in terms of `vocabulary`. A row that could be misread gives no statement."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.parser = QuestionParser(vocabulary)
        self._statements: dict[tuple[str, str, str | None], Statement | None] = {}
        self._premises: dict[str, Mapping[str, frozenset[str]]] = {}

    def read_statement(self, row: Row) -> Statement | None:
        if not row.answers:
            return None
        key = (row.question, row.answers[0], row.task)
        if key not in self._statements:
            self._statements[key] = self._parse_statement(*key)
        return self._statements[key]

    def read_premises(self, row: Row) -> Mapping[str, frozenset[str]]:
        """Return the labels that the question allows by taking them for granted, as in "this MRI"."""
        if row.question not in self._premises:
            premises: dict[str, frozenset[str]] = {}
            for task, labels in self._list_premises(row.question):
                premises[task] = labels & premises.get(task, labels)
            self._premises[row.question] = premises
        return self._premises[row.question]

    def _list_premises(self, question: str) -> Iterator[tuple[str, frozenset[str]]]:
        intent = self.parser.parse(question)
        if isinstance(intent, Declined):
            return
        for premise in intent.premises:
            if not self._is_multilabel(premise.task):
                yield premise.task, frozenset(self.vocabulary.labels[premise.task]) - premise.fails
        if intent.operation == "verify" and not self._is_multilabel(intent.task):
            # Whoever asks "is this T1?" or "is this a noncontrast MRI?" knows that it is an MRI.
            terms = self.parser.find_terms(question, intent.task).terms
            presumed_names = [term.within for term in terms if term.within]
            image_kinds = [term.name for term in terms if term.names_image]
            for name in presumed_names + (image_kinds if len(image_kinds) == 1 < len(terms) else []):
                yield from (
                    (condition.task, condition.holds) for condition in self.vocabulary.get_conditions(name)
                )

    def _parse_statement(self, question: str, answer: str, stated_task: str | None) -> Statement | None:
        parsed = self.parser.parse(question)
        intent = parsed if isinstance(parsed, Intent) and _fits_task(parsed, stated_task) else None
        if not (key := normalize_spelling(answer)):
            return None
        if key in YES_NO:
            return self._read_yes_no(question, intent, key) if intent and key in intent.answers else None
        task = stated_task or (intent.task if intent else None)
        if task is None or task not in self.vocabulary.labels or (intent and intent.operation == "verify"):
            return None
        if intent and intent.subject:
            return (
                _state_one_label(intent.subject.task, intent.subject.holds) if key in intent.answers else None
            )
        if task in HEALTH_TASKS:
            return _read_health_answer(task, answer, is_about_part=bool(intent and intent.also))
        if self._is_multilabel(task):
            return self._read_listed_labels(task, answer)
        return self._read_class_answer(task, intent, answer)

    def _read_yes_no(self, question: str, intent: Intent, answer: str) -> Statement | None:
        is_affirmed = answer == intent.positive_answer
        # "Is there a left effusion? No" leaves open which of its parts is false.
        if not is_affirmed and (intent.also or intent.side):
            return None
        if self._is_multilabel(intent.task):
            labels = frozenset[str]().union(*intent.answers.values())
            if is_affirmed:
                return _state_one_label(intent.task, labels)
            return StateStatement(intent.task, labels, False)
        terms = self.parser.find_terms(question, intent.task).terms if is_affirmed else ()
        name = " ".join(term.name for term in terms) or None
        return LabelStatement(intent.task, intent.answers[answer], _choose_name(intent.answers[answer], name))

    def _read_listed_labels(self, task: str, answer: str) -> Statement | None:
        match = self.parser.find_terms(answer, task)
        labels = frozenset(term.labels[0] for term in match.terms if len(term.labels) == 1)
        is_plain_list = labels and not match.has_unknown_words and classify_finding(answer) != "ambiguous"
        return StateStatement(task, labels, True) if is_plain_list else None

    def _read_class_answer(self, task: str, intent: Intent | None, answer: str) -> Statement | None:
        is_open = intent is None or intent.operation == "identify"
        name = " ".join(answer.split())
        if label := self.vocabulary.find_label(task, answer):
            return LabelStatement(task, frozenset({label}), label, is_label=True, is_open=is_open)
        if intent and (labels := intent.answers.get(key := normalize_spelling(answer))):
            return LabelStatement(task, labels, _choose_name(labels, key), is_open=is_open)
        # What remains is in the table's own words, such as "MR FLAIR" or "cone beam CT".
        match = self.parser.find_terms(answer, task)
        if not match.terms:
            # An answer from another task means that the question was misread.
            if intent and any(
                self.parser.find_terms(answer, other).terms for other in self.vocabulary.labels
            ):
                return None
            return LabelStatement(task, frozenset(), name, is_label=True, is_open=is_open)
        labels = _intersect_labels(match.terms)
        if intent:
            labels &= frozenset[str]().union(*intent.answers.values())
        is_finer = not all(term.askable for term in match.terms)
        return (
            LabelStatement(task, labels, name, match.has_unknown_words, is_open, is_finer) if labels else None
        )

    def _is_multilabel(self, task: str) -> bool:
        return self.vocabulary.tasks[task].multilabel


def _fits_task(intent: Intent, stated_task: str | None) -> bool:
    return stated_task in (None, intent.task) or {stated_task, intent.task} == HEALTH_TASKS


def _read_health_answer(task: str, answer: str, is_about_part: bool) -> LabelStatement | None:
    match classify_finding(answer, answers_question=True):
        case "named" if task == DIAGNOSIS_TASK:
            return LabelStatement(task, frozenset(), " ".join(answer.split()), is_label=True, is_open=True)
        case "normal" | "abnormal" as label if label == "abnormal" or not is_about_part:
            return LabelStatement(NORMALITY_TASK, frozenset({label}), label)
        case _:
            return None


def _state_one_label(task: str, labels: frozenset[str]) -> StateStatement | None:
    """State that a label is positive. That one of several is does not say which."""
    return StateStatement(task, labels, True) if len(labels) == 1 else None


def _choose_name(labels: frozenset[str], name: str | None) -> str | None:
    return min(labels) if len(labels) == 1 else name


def _intersect_labels(terms: tuple[Term, ...]) -> frozenset[str]:
    return frozenset.intersection(*(frozenset(term.labels) for term in terms))
