"""Combines the outputs for a series' sampled frames into one answer for each question.

The model's thresholds were fitted on single images. They say nothing about the frames that were not read, and
the most suspicious of many frames passes them by chance. So a series' answer comes from the mean of its
frames' probabilities, and is stated only if enough frames give it on their own.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from radvqa.errors import RadvqaError
from radvqa.imaging import ImageMetadata
from radvqa.schemas import Answer, FrameReference
from radvqa.studies.schemas import SeriesResult
from radvqa.studies.series import Series

if TYPE_CHECKING:
    from radvqa.engine import Engine, ModelOutput, ParsedRequest
    from radvqa.questions import Declined, Intent

MAX_SUPPORTING_FRAMES = 5
# A property of the whole series is not stated if more than this fraction of its frames states another.
MAX_DISSENT_FRACTION = 1 / 3


@dataclass(frozen=True)
class FrameAnswer:
    frame: FrameReference
    answer: Answer


def aggregate_series(
    engine: Engine, request: ParsedRequest, series: Series, outputs: Sequence[ModelOutput | RadvqaError]
) -> SeriesResult:
    """Build the result of `series` from the output, or the decoding error, of each frame of its sample."""
    errors = [output for output in outputs if isinstance(output, RadvqaError)]
    # The first and last slices of a volume are often empty.
    failures = [error for error in errors if error.code != "blank_image"]
    if failures or len(errors) == len(outputs):
        return series.build_unanswered_result(next(iter(failures or errors), None))

    frames, answers_by_frame = [], []
    outputs_by_metadata: dict[ImageMetadata, list[ModelOutput]] = defaultdict(list)
    for frame, output in zip(series.sample, outputs, strict=True):
        if not isinstance(output, RadvqaError):
            frames.append(frame.reference)
            answers_by_frame.append(engine.build_answers(request, [output], frame.metadata))
            outputs_by_metadata[frame.metadata].append(output)
    answers_by_group = [
        engine.build_answers(request, group_outputs, metadata)
        for metadata, group_outputs in outputs_by_metadata.items()
    ]

    answers = []
    for index, intent in enumerate(request.intents):
        frame_answers = [
            FrameAnswer(frame, row[index]) for frame, row in zip(frames, answers_by_frame, strict=True)
        ]
        answer = merge_group_answers([row[index] for row in answers_by_group])
        if series.summary.frame_count == 1:
            answer = _attach_frames(answer, frame_answers)
        elif _asks_about_presence(engine, intent):
            answer = aggregate_presence(answer, frame_answers)
        else:
            answer = aggregate_property(answer, frame_answers)
        answers.append(answer)
    return SeriesResult(**dict(series.summary), status="answered", frames_read=len(frames), answers=answers)


def merge_group_answers(answers: Sequence[Answer]) -> Answer:
    """Merge the answers for groups of frames whose headers differ, such as the two echoes of one sequence."""
    supported = [answer for answer in answers if answer.status in ("answered", "uncertain")] or answers
    weakest = min(supported, key=lambda answer: (answer.status == "answered", answer.confidence or 0))
    stated = sorted({answer.answer for answer in supported if answer.answer is not None})
    if len(stated) > 1:
        mixed = _withhold_answer(
            weakest, f"The series mixes frames with different answers: {', '.join(stated)}."
        )
        return mixed.model_copy(update={"confidence": None, "candidates": []})
    return weakest


def aggregate_property(mean_answer: Answer, frame_answers: Sequence[FrameAnswer]) -> Answer:
    """Apply the rule `mean`, for a property of the whole series such as its modality or its plane."""
    if mean_answer.source != "metadata":
        if unsupported := _find_unsupported_majority(frame_answers):
            return unsupported
        dissent_count = sum(item.answer.answer not in (None, mean_answer.answer) for item in frame_answers)
        if mean_answer.status == "answered" and dissent_count > MAX_DISSENT_FRACTION * len(frame_answers):
            reason = f"{dissent_count} of the {len(frame_answers)} frames that were read give another answer."
            return _withhold_answer(mean_answer, reason)
    return _attach_frames(mean_answer, frame_answers)


def aggregate_presence(mean_answer: Answer, frame_answers: Sequence[FrameAnswer]) -> Answer:
    """Apply the rule `any`, for something that may be in only some frames, such as a finding.

    An absence is never stated. A presence is stated if most frames state it, which at most doubles a single
    image's false positive rate however the frames are correlated (Markov's inequality).
    """
    if unsupported := _find_unsupported_majority(frame_answers):
        return unsupported
    if mean_answer.status not in ("answered", "uncertain"):
        return mean_answer
    supported = [item for item in frame_answers if item.answer.status != "unsupported_image"]
    positives = [item for item in supported if _states_presence(item.answer)]
    agreeing = [item for item in positives if set(mean_answer.statements) <= set(item.answer.statements)]
    if _states_presence(mean_answer) and 2 * len(agreeing) > len(supported):
        return mean_answer.model_copy(update={"frames": _rank_frames(agreeing)})
    if positives:
        reason = (
            f"Something is reported in {len(positives)} of the {len(frame_answers)} frames that were read, "
            "but too few agree to state it for the series. Review the listed frames."
        )
        return _withhold_answer(mean_answer, reason).model_copy(update={"frames": _rank_frames(positives)})
    if mean_answer.status == "uncertain":
        return mean_answer
    reason = (
        f"Nothing is reported in the {len(frame_answers)} frames that were read, which does not rule it out: "
        "the model was validated on single images, not on series."
    )
    return _withhold_answer(mean_answer, reason)


def _asks_about_presence(engine: Engine, intent: Intent | Declined) -> bool:
    # The decoder processes import this package, and have no use for the question parser.
    from radvqa.questions import Declined

    tasks = (
        [] if isinstance(intent, Declined) else [intent.task, *(condition.task for condition in intent.also)]
    )
    return any(engine.manifest.tasks[task].aggregation == "any" for task in tasks)


def _states_presence(answer: Answer) -> bool:
    return (
        answer.status == "answered"
        and bool(answer.statements)
        and all(item.present for item in answer.statements)
    )


def _find_unsupported_majority(frame_answers: Sequence[FrameAnswer]) -> Answer | None:
    """Return an `unsupported_image` answer if most frames have one: the others passed by chance."""
    unsupported = [item.answer for item in frame_answers if item.answer.status == "unsupported_image"]
    return unsupported[0] if 2 * len(unsupported) > len(frame_answers) else None


def _withhold_answer(answer: Answer, reason: str) -> Answer:
    return answer.model_copy(
        update={"status": "uncertain", "answer": None, "statements": [], "reason": reason}
    )


def _attach_frames(answer: Answer, frame_answers: Sequence[FrameAnswer]) -> Answer:
    """List the frames that state the same answer, or else those that have it as their first candidate."""
    if answer.status != "answered":
        return answer
    agreeing = [item for item in frame_answers if item.answer.answer == answer.answer] or [
        item
        for item in frame_answers
        if [candidate.answer for candidate in item.answer.candidates[:1]] == [answer.answer]
    ]
    return answer.model_copy(update={"frames": _rank_frames(agreeing or frame_answers)})


def _rank_frames(frame_answers: Sequence[FrameAnswer]) -> list[FrameReference]:
    """Return the most confident frames first, and among equals those nearest to the middle."""
    middle = len(frame_answers) // 2
    ranked = sorted(
        enumerate(frame_answers), key=lambda pair: (-(pair[1].answer.confidence or 0), abs(pair[0] - middle))
    )
    return [item.frame for _, item in ranked[:MAX_SUPPORTING_FRAMES]]
