"""The result of parsing a question: an intent in terms of a task's labels, or the reason to decline."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from radvqa.schemas import Side

Operation = Literal["identify", "verify", "choose", "locate"]


@dataclass(frozen=True)
class Condition:
    """A statement about an image, in terms of one task's labels.

    Attributes:
        task: The task that can evaluate it.
        holds: The labels that make it true. In a multilabel task, any one positive label does.
        fails: The labels that make it false; a label in neither set leaves it open. Empty in a multilabel
            task, where it is false when every label of `holds` is negative.
        text: A clause that states it, such as "this is an MRI" or "there is a pleural effusion".
    """

    task: str
    holds: frozenset[str]
    fails: frozenset[str]
    text: str


@dataclass(frozen=True)
class Intent:
    """What a question asks.

    Attributes:
        task: The task that answers it.
        operation: `identify` is an open question, `verify` takes yes or no, `choose` takes one of the options
            that the question names, and `locate` takes a side.
        answers: Each possible answer with the labels that make it true. Polarity is already applied.
            In a single-label task the sets are disjoint, and a label in no set is outside the question.
            In a multilabel task an answer is true when any of its labels is positive, and the answer with
            the empty set is true when every label of the other answers is negative.
        interpreted_as: The canonical wording of the question.
        positive_answer: Of two complementary answers, the one that asserts the labels, `side`
            and `also`. It is `no` in "Can an effusion be ruled out?".
        also: Conditions on other tasks that `positive_answer` needs too. If one fails, the other one holds.
        side: The patient's side on which `positive_answer` needs the label. Bilateral counts for each side.
        premises: What the question takes for granted. It is not answered when one is false.
        subject: For `locate`, the finding whose side is asked. It is among `premises` too.
        fallback: The built-in reading of a question that a user's task overrides. It applies to an image
            outside that task's domain.
    """

    task: str
    operation: Operation
    answers: Mapping[str, frozenset[str]]
    interpreted_as: str
    positive_answer: str | None = None
    also: tuple[Condition, ...] = ()
    side: Side | None = None
    premises: tuple[Condition, ...] = ()
    subject: Condition | None = None
    fallback: Intent | None = None

    @property
    def tasks(self) -> frozenset[str]:
        """Every task that the intent refers to."""
        return frozenset({self.task, *(condition.task for condition in (*self.also, *self.premises))})


@dataclass(frozen=True)
class Declined:
    """A question that is not answered. `reason` says which part is the cause, and what to ask instead."""

    reason: str
