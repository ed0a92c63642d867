"""Derives a multiclass task's labels from what the rows say."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from radvqa.questions import normalize_spelling
from radvqa_training.data.statements import LabelStatement

# Each label of the data, with the labels of the base vocabulary that it may stand for: none if it is new.
type LabelSpace = Mapping[str, frozenset[str]]


def derive_label_space(statements: Iterable[LabelStatement], known_labels: Collection[str]) -> LabelSpace:
    """Return the labels that `statements`, all of one task, call for. Other answers stay partial labels."""
    counts = Counter(statement for statement in statements if statement.name)
    label_space: dict[str, frozenset[str]] = {}
    spellings = set()

    def get_priority(statement: LabelStatement) -> tuple[bool, int, int, str]:
        # Full labels, then the narrowest answers; of two spellings, the more frequent.
        return not statement.is_label, len(statement.known_labels), -counts[statement], statement.name or ""

    for statement in sorted(counts, key=get_priority):
        name = statement.name or ""
        if normalize_spelling(name) not in spellings and not _is_covered(
            statement, label_space, known_labels
        ):
            label_space[name] = statement.known_labels
            spellings.add(normalize_spelling(name))
    return dict(sorted(label_space.items()))


def _is_covered(statement: LabelStatement, label_space: LabelSpace, known_labels: Collection[str]) -> bool:
    """Return whether an answer is better left a partial label. One kind of CT does not cover every "CT"."""
    if statement.is_label:
        return False
    finer_labels = [
        label for label, meaning in label_space.items() if meaning and meaning <= statement.known_labels
    ]
    if statement.is_finer:
        return any(label in known_labels for label in finer_labels)
    if not statement.is_open or len(statement.known_labels) <= 2:
        return bool(finer_labels)
    return len(finer_labels) > 1 or any(
        label_space[label] == statement.known_labels for label in finer_labels
    )
