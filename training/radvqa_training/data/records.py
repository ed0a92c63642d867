"""The records that readers produce (`Row`, `Annotation`) and that training consumes (`Sample`)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from radvqa.imaging import PreprocessedImage, decode_image
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.schemas import Side
from radvqa.utils.row_errors import RowLocation
from radvqa_training.data.files import DataFile

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

# The tasks that VQA-Med's questions define, and around which the papers' methods are built.
DIAGNOSIS_TASK = "abnormality"
NORMALITY_TASK = "normality"
NORMAL = "normal"
ABNORMAL = "abnormal"
ANATOMY_TASK = "anatomy"
DOMAIN_TASK = "domain"
TABLE_SOURCE = "table"


class Box(NamedTuple):
    """A bounding box. All values are fractions of the image; `x` and `y` are its top left corner."""

    x: float
    y: float
    width: float
    height: float


# By multilabel task, then by label.
type States = Mapping[str, Mapping[str, bool]]
type Boxes = Mapping[str, Mapping[str, tuple[Box, ...]]]


@dataclass(frozen=True, slots=True)
class Blend:
    """The minor component of a mixup image. The image's row names the major component's diagnosis."""

    diagnosis: str
    fraction: float


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image and its provenance.

    Attributes:
        id: The published id if `source` is a public data set, otherwise the file's stem.
        case: The patient, case or volume, unique across data sets. Images of one case share a fold.
        blend: Set for a mixup image, which is trained on but never scored or indexed.
        source: The data set's name, such as `chest-xray14`; `table` for a user's table.
        view: The projection that the data set states, such as `AP` or `PA`.
        is_redistributable: False if its license does not allow shipping weights trained on it.
        sha256: Of the file's bytes, once loading has read them.
    """

    id: str
    path: DataFile
    case: str | None = None
    blend: Blend | None = None
    source: str = TABLE_SOURCE
    view: str | None = None
    is_redistributable: bool = True
    sha256: str | None = field(default=None, compare=False)

    def __hash__(self) -> int:
        return hash(self.id)

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def decode(self, preprocessings: Iterable[Preprocessing]) -> PreprocessedImage:
        return decode_image(self.read_bytes(), preprocessings)


@dataclass(frozen=True, slots=True)
class Row:
    """One question about one image.

    Attributes:
        answers: Every accepted answer; training uses the first. Empty in a blind test set.
        category: The data set's own grouping, for reports.
        task: The task that the table states; otherwise the parser decides.
        source: The row's data set. It differs from the image's once copies of an image are merged.
    """

    image: ImageFile
    question: str
    answers: tuple[str, ...]
    location: RowLocation
    category: str | None = None
    task: str | None = None
    source: str = TABLE_SOURCE


@dataclass(frozen=True, slots=True)
class Annotation:
    """What a data set states about an image outside its questions.

    Attributes:
        tags: Facts such as `source:slake` and `region:abdomen`, from which implications.toml derives labels.
        columns: For a user's table with one column for each finding: the state in each column.
    """

    image: ImageFile
    location: RowLocation
    tags: frozenset[str] = frozenset()
    states: States = field(default_factory=dict)
    boxes: Boxes = field(default_factory=dict)
    columns: Mapping[str, bool] = field(default_factory=dict)


type Record = Row | Annotation


@dataclass(frozen=True, slots=True)
class Sample:
    """One image with all that is known about it. Every mapping is keyed by task name.

    Attributes:
        labels: For multiclass tasks, the set that contains the true label. An absent task is unknown.
        rows: The questions that contributed to the labels.
        states: For multilabel tasks, True (positive) or False (negative). An absent label is unknown.
        boxes: For multilabel tasks, the boxes of positive labels. They are not exhaustive.
    """

    image: ImageFile
    labels: Mapping[str, frozenset[str]]
    rows: tuple[Row, ...] = field(default=(), repr=False)
    states: States = field(default_factory=dict)
    boxes: Boxes = field(default_factory=dict)

    @property
    def diagnosis(self) -> str | None:
        return self.get_label(DIAGNOSIS_TASK)

    @property
    def domain(self) -> str | None:
        """The kind of image, such as `chest_radiograph`; None if the labels allow several."""
        return self.get_label(DOMAIN_TASK)

    def get_label(self, task: str) -> str | None:
        """Return the label of a multiclass task, or None unless exactly one is possible."""
        labels = self.labels.get(task, ())
        return min(labels) if len(labels) == 1 else None

    def get_state(self, task: str, label: str) -> bool | None:
        """Return whether a label of a multilabel task is positive, or None if it is unknown."""
        return self.states.get(task, {}).get(label)


def select_rows(records: Iterable[Record]) -> list[Row]:
    return [record for record in records if isinstance(record, Row)]


def get_patient_side(boxes: Sequence[Box]) -> Side:
    """Return the side of `boxes` on a frontal image, whose left is the patient's right."""
    sides: set[Side] = {"right" if box.x + box.width / 2 < 0.5 else "left" for box in boxes}
    return sides.pop() if len(sides) == 1 else "bilateral"
