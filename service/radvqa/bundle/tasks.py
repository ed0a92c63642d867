"""The manifest's declarations of tasks, their domains, and the constraints between them.

A task's labels, in logit order, are in the bundle's vocabulary under the task's name.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from radvqa.bundle.spec import LogisticModel, Spec

# The domain of every image that passes the radiology gate. A manifest need not declare it.
ANY_DOMAIN = "any"
# The labels of a laterality task, as sides of the patient.
SIDES = ("left", "right", "bilateral")

Probability = Annotated[float, Field(ge=0, le=1)]
ConfidenceThreshold = Annotated[float, Field(ge=0.5, le=1)]
Scores = dict[str, float]


class DomainSpec(Spec):
    """A kind of image on which tasks were validated."""

    description: str = Field(description="A plural noun phrase, such as 'frontal chest radiographs'.")
    detector: LogisticModel = Field(
        description="On the retrieval graph's features. An image is in the domain from probability 0.5."
    )
    compatible_labels: dict[str, list[str]] = Field(
        {}, description="By task. A header that rules out all of a task's labels rules out the domain."
    )


class DecisionThresholds(Spec):
    """Thresholds on the probability that a label is present. None states nothing on that side."""

    rule_out: Probability | None = Field(None, description="Absence is stated at or below this.")
    rule_in: Probability | None = Field(None, description="Presence is stated at or above this.")
    note: str | None = Field(None, description="Why a threshold is absent.")

    @property
    def can_state(self) -> bool:
        return self.rule_out is not None or self.rule_in is not None


class GraphOutput(Spec):
    graph: str
    output: str


class ClassCalibration(Spec):
    """How a softmax task's logits become probabilities and statements within one domain."""

    logits: GraphOutput | None = Field(None, description="Replaces the task's own logits in this domain.")
    temperature: float = Field(1.0, gt=0)
    offsets: dict[str, float] = Field({}, description="Added to a label's logit after the temperature.")
    neighbor_weight: Probability = Field(0.0, description="The weight of the nearest cases' votes.")
    neighbor_temperature: float = Field(0.05, gt=0)
    confidence: LogisticModel | None = Field(None, description="None: the probability is the confidence.")
    threshold: ConfidenceThreshold | None = Field(0.5, description="On the confidence. None states nothing.")
    decision: DecisionThresholds | None = Field(
        None, description="On the probability of the task's `positive_label`. It replaces `threshold`."
    )
    scores: Scores = Field(default_factory=dict)

    @property
    def can_state(self) -> bool:
        return self.decision.can_state if self.decision else self.threshold is not None


class LabelCalibration(DecisionThresholds):
    """One label of a multilabel task within one domain: `sigmoid(scale * logit + bias)`."""

    scale: float = 1.0
    bias: float = 0.0
    scores: Scores = Field(default_factory=dict)


class KnownCaseCalibration(Spec):
    """Replaces a ranked task's confidence model and threshold for an image that matches an indexed case."""

    min_similarity: float = Field(description="Of the nearest case that has the first candidate's label.")
    confidence: LogisticModel | None = None
    threshold: ConfidenceThreshold | None = 0.5


class SideCalibration(Spec):
    """One label's side: `softmax(weights @ side_features + bias)`, in the order of `SIDES`."""

    weights: list[list[float]] = Field(min_length=len(SIDES), max_length=len(SIDES))
    bias: list[float] = Field(min_length=len(SIDES), max_length=len(SIDES))
    threshold: ConfidenceThreshold | None = Field(None, description="None states nothing.")
    scores: Scores = Field(default_factory=dict)


class BaseTaskSpec(Spec):
    description: str = ""
    mirroring: Literal["invariant", "swap_sides", "forbidden"] = Field(
        "invariant", description="What a left-right flip of the image does to the task's labels."
    )
    aggregation: Literal["mean", "any"] = Field(
        "mean",
        description="Over the frames of a series: average the probabilities, "
        "or take a label as present when any frame shows it.",
    )
    scores: Scores = Field(default_factory=dict)


class SoftmaxTaskSpec(BaseTaskSpec):
    graph: str = Field(description="Its output with the task's name holds the logits.")
    domains: dict[str, ClassCalibration] = Field(
        {ANY_DOMAIN: ClassCalibration()}, min_length=1, description="The first that holds the image applies."
    )


class MulticlassSpec(SoftmaxTaskSpec):
    """One softmax over the labels."""

    type: Literal["multiclass"] = "multiclass"
    positive_label: str | None = Field(
        None, description="For two labels: the one that asserts a presence. The other asserts an absence."
    )

    @model_validator(mode="after")
    def _validate_positive_label(self) -> Self:
        if self.positive_label is None and any(domain.decision for domain in self.domains.values()):
            raise ValueError("`decision` thresholds need a `positive_label`")
        return self


class RetrievalRankedSpec(SoftmaxTaskSpec):
    """One softmax, whose most probable labels are reranked by the nearest cases."""

    type: Literal["retrieval_ranked"] = "retrieval_ranked"
    known_case: KnownCaseCalibration | None = Field(
        None, description="With this, the domains' confidence models are for images of new patients."
    )


class MultilabelSpec(BaseTaskSpec):
    """One sigmoid for each label."""

    type: Literal["multilabel"] = "multilabel"
    graph: str = Field(description="Its output with the task's name holds the logits.")
    labels: dict[str, dict[str, LabelCalibration]] = Field(
        description="By label, then by domain. The first domain that holds the image applies."
    )


class LateralitySpec(BaseTaskSpec):
    """The patient's side on which a label of a multilabel task is, read from that label's map."""

    type: Literal["laterality"] = "laterality"
    source_task: str
    labels: dict[str, SideCalibration] = Field(description="By label of `source_task`.")


TaskSpec = Annotated[
    MulticlassSpec | RetrievalRankedSpec | MultilabelSpec | LateralitySpec, Field(discriminator="type")
]


class LabelSet(Spec):
    task: str
    labels: list[str] | None = Field(None, description="None: every label of the task.")


class Constraint(Spec):
    """While a label of `condition` holds, each label of `target` is present (or absent).

    The target's probability is then bounded by the condition's, and the opposite is never stated.
    """

    condition: LabelSet
    relation: Literal["implies", "excludes"]
    target: LabelSet
    min_probability: ConfidenceThreshold = Field(
        0.5, description="From which a softmax task's condition holds. A multilabel one holds when stated."
    )
    settles: bool = Field(
        False,
        description="Also state the target, whatever its thresholds. A multilabel target is then stated "
        "in any domain, unless its own logit states the opposite.",
    )
