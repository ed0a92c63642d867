"""The entries of a vocabulary."""

from typing import Literal

from pydantic import Field

from radvqa.bundle.spec import Spec
from radvqa.schemas import Code

# The grammar's word classes that a vocabulary fills. docs/questions.md gives an example of each.
Role = Literal[
    "kind",
    "property",
    "agent",
    "part",
    "region",
    "function",
    "finding",
    "normal",
    "approval",
    "clear",
    "abnormal",
    "fault",
    "defect",
]


class Term(Spec):
    """Something that a question can name, such as "mri", "chest" or "effusion".

    Attributes:
        name: The answer when the term is one of a choice. It is one of the term's phrases too.
        task: The task whose labels decide it.
        roles: Where it can stand in a sentence.
        text: Its wording in `interpreted_as`.
        phrases: Its synonyms.
        labels: The labels for which it holds.
        unsure: The labels for which it may or may not hold. It fails for the rest.
        askable: False for a term finer than its labels: not every musculoskeletal image shows a knee.
        within: The term that a question about this one takes for granted, as "t1" does "mri".
        sites: The parts that may qualify a finding without changing it, as in "lung nodule".
        regions: The parts that may qualify a finding and become a premise, as in "hand fracture".
        requires_site: Whether the phrase is the finding only beside one of `sites`, as "enlarged" is.
        has_side: Whether a finding can be on the left or on the right.
        negates: Whether the phrase says that the finding is absent, as "intact" does.
        covered_by: For a part, the term for all the findings that make it abnormal.
    """

    name: str
    task: str
    roles: tuple[Role, ...]
    text: str
    phrases: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    unsure: tuple[str, ...] = ()
    askable: bool = True
    within: str | None = None
    sites: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    requires_site: bool = False
    has_side: bool = False
    negates: bool = False
    covered_by: str | None = None

    @property
    def names_image(self) -> bool:
        """Whether the term can stand for the image itself, as in "this CT"."""
        return "kind" in self.roles

    @property
    def describes_image(self) -> bool:
        """Whether the term can be part of a reference to the image, as in "this axial head CT"."""
        return not {"kind", "property", "agent", "part"}.isdisjoint(self.roles)


class Facet(Spec):
    """An open question about one aspect of a task, such as the MR weighting.

    Each answer is a set of labels. `within` names the term that the question takes for granted.
    """

    task: str
    question: str
    within: str | None = None
    cues: tuple[str, ...]
    answers: dict[str, tuple[str, ...]]


class TaskVocabulary(Spec):
    """How questions refer to one task.

    Attributes:
        question: The canonical wording of its open question.
        multilabel: Whether several labels can hold at once.
        side_of: The task whose findings it locates.
        role: The role of a label that has no term of its own. None: no question names such a label.
        cues: The phrases with which an open question asks for it, such as "plane" and "view".
        wordings: For a task defined by a user's table, the table's questions.
        respellings: Other spellings of labels, each with its label.
        codes: The coded concept of a label, or of a term that can be an answer.
        examples: Questions that it answers, the most useful first.
    """

    question: str
    multilabel: bool = False
    side_of: str | None = None
    role: Role | None = None
    cues: tuple[str, ...] = ()
    wordings: tuple[str, ...] = ()
    respellings: dict[str, str] = Field(default_factory=dict)
    codes: dict[str, Code] = Field(default_factory=dict)
    examples: tuple[str, ...] = ()
