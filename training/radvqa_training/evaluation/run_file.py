"""The official run file: one `id|answer` line for each question."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from radvqa.errors import InvalidInputError
from radvqa.utils.atomic_files import write_atomically
from radvqa.utils.row_errors import RowErrorCollector
from radvqa_training.data.official_metric import compute_bleu, is_accurate
from radvqa_training.data.readers.imageclef import Line, read_lines, read_pairs


@dataclass(frozen=True)
class RunScore:
    accuracy: float
    bleu: float
    questions: int


def write_run_file(path: Path, answers: Iterable[tuple[str, str]]) -> None:
    """Write each pair of image id and answer as a line."""
    lines = ["|".join(" ".join(field.replace("|", " ").split()) for field in pair) + "\n" for pair in answers]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("".join(lines), encoding="utf-8")


def score_run_file(run_file: Path, reference_file: Path) -> RunScore:
    """Score a run. Lines are paired by id, and in order where an image has several questions."""
    errors = RowErrorCollector("bad_rows")
    references, lines = read_pairs(reference_file, errors), read_lines(run_file)
    for line in lines:
        if not line.image_id or not line.fields or any(line.fields[1:]):
            errors.add_error(line.location, "expected `id|answer` (the run comes first, then the references)")
    errors.raise_if_any()
    for path, content in ((run_file, lines), (reference_file, references)):
        if not content:
            raise InvalidInputError("empty_file", f"{path} is empty.")

    unpaired_lines: dict[str, deque[Line]] = defaultdict(deque)
    for line in lines:
        unpaired_lines[line.image_id].append(line)
    pairs = []
    for reference in references:
        if queue := unpaired_lines[reference.image_id]:
            pairs.append((queue.popleft().fields[0], reference.answers))
        else:
            errors.add_error(
                reference.location, f"the run lacks this answer (`{reference.image_id}|` leaves it blank)"
            )
    for line in (line for queue in unpaired_lines.values() for line in queue):
        errors.add_error(line.location, f"the references have no question left for {line.image_id}")
    errors.raise_if_any()
    return RunScore(
        accuracy=fmean(is_accurate(*pair) for pair in pairs),
        bleu=fmean(compute_bleu(*pair) for pair in pairs),
        questions=len(pairs),
    )
