"""Open questions, which name a task by one of its cues."""

from collections.abc import Sequence

from radvqa.questions.intent import Intent
from radvqa.questions.resolution.slots import TWO_QUESTIONS, Slots, UnsupportedQuestionError
from radvqa.questions.tokens import Token, select_tokens


def resolve_open_question(slots: Slots) -> Intent:
    """Resolve "What is the plane?", "What kind of scan is this?" or "Which MR weighting?"."""
    vocabulary = slots.vocabulary
    cues = select_tokens(slots.focus, "CUE")
    cues = [cue for cue in cues if not cue.has_class("IMAGE")] or cues  # "View" can also mean the image.
    asks_openly = select_tokens((*slots.clause.surroundings, *slots.focus), "WH", "HOW", "NAME")
    if slots.clause.has_auxiliary and not asks_openly:  # "Is the diagnosis wrong?" takes yes or no.
        raise UnsupportedQuestionError(
            f'It is not clear what the question asks about "{slots.focus[-1].text}".'
        )
    task = _select_task(slots, cues)
    facet = next((cue.facet for cue in cues if cue.facet), None)
    slots.add_premises(select_tokens(slots.focus, "KIND"))
    if facet and facet.within:
        presumed = (
            term for term in vocabulary.terms if term.name == facet.within and slots.is_available(term)
        )
        slots.premises += map(slots.build_mention, presumed)

    # "What kind of MRI?" chooses among the MR labels.
    labels = frozenset(vocabulary.labels[task])
    scope = slots.restrict_to_premises(task, labels)
    if facet is None:
        answers = vocabulary.get_label_answers(task, scope if len(scope) > 1 else labels)
        return Intent(task, "identify", answers, vocabulary.tasks[task].question)
    answers = {
        name: members for name, group in facet.answers.items() if (members := scope.intersection(group))
    }
    if len(answers) < 2:
        raise UnsupportedQuestionError(
            f'This model\'s labels have no choice of "{cues[0].text}" for this question.'
        )
    return Intent(task, "identify", answers, facet.question)


def _select_task(slots: Slots, cues: Sequence[Token]) -> str:
    """Return the first task of the bundle that has every cue. With no cue, the image's kind is asked."""
    tasks = [
        name
        for name, task in slots.vocabulary.tasks.items()
        if (all(name in cue.cued_tasks for cue in cues) if cues else task.role == "kind")
    ]
    if not tasks:
        raise UnsupportedQuestionError(TWO_QUESTIONS)
    for task in tasks:
        if task in slots.vocabulary.labels:
            return task
    raise UnsupportedQuestionError(f'This model was not trained for the task "{tasks[0]}".')
