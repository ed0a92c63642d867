"""Defines a task for each question or column of a user's table that no built-in task can learn from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from radvqa.errors import InvalidInputError
from radvqa.questions import Declined, Intent, define_task, load_base_vocabulary, normalize_spelling
from radvqa_training.data.records import TABLE_SOURCE, Annotation, Record, select_rows
from radvqa_training.data.statements import YES_NO, StatementReader


@dataclass
class CustomTasks:
    """The base vocabulary extended with a user's tasks.

    Attributes:
        questions: The table's wordings of each custom task.
        column_labels: The task and the label of each column of states.
    """

    reader: StatementReader
    questions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    column_labels: dict[str, tuple[str, str]] = field(default_factory=dict)

    def get_affirmative_question(self, task: str) -> str:
        """Return a question about the custom yes/no `task` to which `yes` means positive."""
        for question in self.questions[task]:
            intent = self.reader.parser.parse(question)
            if isinstance(intent, Intent) and intent.positive_answer == "yes":
                return question
        return f"Is there {task}?"


def define_custom_tasks(
    records: Sequence[Record], shared_labels: set[tuple[str, str]], is_extension: bool = False
) -> CustomTasks:
    """Define the tasks of the user's tables among `records`.

    Args:
        records: All records.
        shared_labels: The (task, label) pairs of built-in multilabel tasks that a table may add states to.
            A table's question about any other label becomes a task of its own.
        is_extension: The tasks are added to a trained model, whose built-in tasks learn nothing more. If
            the tables ask about just one of those, as "What is the view?" does, they override it.
    """
    tasks = CustomTasks(StatementReader(load_base_vocabulary()))
    overridden_task = _find_sole_built_in_task(tasks.reader, records) if is_extension else None
    columns = (column for record in records if isinstance(record, Annotation) for column in record.columns)
    for column in dict.fromkeys(columns):
        question = f"Is there {column.replace('_', ' ')}?"
        if _needs_task(tasks, question, None, shared_labels, overridden_task):
            _add_task(tasks, question, YES_NO, column)
        intent = tasks.reader.parser.parse(question)
        if not isinstance(intent, Intent) or len(labels := intent.answers.get("yes", ())) != 1:
            raise InvalidInputError(
                "invalid_table", f"The column '{column}' does not name one finding. Rename it."
            )
        tasks.column_labels[column] = intent.task, min(labels)

    answers_by_question: dict[tuple[str, str | None], Counter[str]] = {}
    for row in select_rows(records):
        if row.source == TABLE_SOURCE:
            answers_by_question.setdefault((row.question, row.task), Counter())[row.answers[0]] += 1
    for (question, name), answers in sorted(answers_by_question.items(), key=lambda item: -item[1].total()):
        needs_task = _needs_task(tasks, question, name, shared_labels, overridden_task)
        if needs_task and (classes := _list_classes(answers)):
            try:
                _add_task(tasks, question, classes, name)
            except InvalidInputError:
                continue  # Its rows are listed among those that fit no task.
    return tasks


def _find_sole_built_in_task(reader: StatementReader, records: Sequence[Record]) -> str | None:
    """Return the single-label task that the tables ask about, if it is one and it describes the image."""
    intents = map(reader.parser.parse, {row.question for row in select_rows(records)})
    names = {intent.task for intent in intents if isinstance(intent, Intent)}
    tasks = {name: task for name in names if not (task := reader.vocabulary.tasks[name]).multilabel}
    return next((name for name, task in tasks.items() if task.role and len(tasks) == 1), None)


def _needs_task(
    tasks: CustomTasks,
    question: str,
    stated_task: str | None,
    shared_labels: set[tuple[str, str]],
    overridden_task: str | None,
) -> bool:
    vocabulary = tasks.reader.vocabulary
    intent = tasks.reader.parser.parse(question)
    if isinstance(intent, Declined):
        return stated_task not in vocabulary.labels or stated_task in tasks.questions
    if intent.task in tasks.questions:
        tasks.questions[intent.task] = tuple(dict.fromkeys((*tasks.questions[intent.task], question)))
        return False
    if stated_task is not None and stated_task not in vocabulary.labels:
        return True
    if intent.task == overridden_task:
        return stated_task is None
    if intent.operation != "verify" or not vocabulary.tasks[intent.task].multilabel:
        return False
    return any(
        (intent.task, label) not in shared_labels for labels in intent.answers.values() for label in labels
    )


def _list_classes(answers: Counter[str]) -> Sequence[str]:
    """Return the classes that `answers` choose among, or none if they are free text or all alike."""
    classes = {normalize_spelling(answer): answer for answer, _ in reversed(answers.most_common())}
    if (
        2 * sum(count for answer, count in answers.items() if normalize_spelling(answer) in YES_NO)
        > answers.total()
    ):
        return YES_NO
    return sorted(classes.values()) if 2 <= len(classes) <= answers.total() / 2 else ()


def _add_task(tasks: CustomTasks, question: str, answers: Sequence[str], name: str | None) -> None:
    vocabulary, name = define_task(tasks.reader.vocabulary, question, answers, name)
    tasks.reader = StatementReader(vocabulary)
    tasks.questions[name] = (*tasks.questions.get(name, ()), question)
