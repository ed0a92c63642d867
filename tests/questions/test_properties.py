"""Invariants of the parser, on generated questions."""

from hypothesis import given, settings
from hypothesis import strategies as st

from radvqa.questions import Declined, Intent, load_base_vocabulary

SEEDED = settings(derandomize=True, max_examples=200, deadline=None, database=None)
TERMS = [term for term in load_base_vocabulary().terms if term.askable and not term.requires_site]


def draw_phrase(*roles, task=None):
    terms = [term for term in TERMS if term.roles[0] in roles and task in (None, term.task)]
    return st.sampled_from([phrase for term in terms for phrase in (term.name, *term.phrases)])


def draw_pair(positive, negatives, phrases):
    return st.tuples(phrases, st.sampled_from(negatives)).map(
        lambda drawn: (positive.format(drawn[0]), drawn[1].format(drawn[0]))
    )


OPPOSITES = st.one_of(
    draw_pair(
        "Is this a {}?",
        ["Is this not a {}?", "Is it false that this is a {}?", "Is this something other than a {}?"],
        draw_phrase("kind", "property"),
    ),
    draw_pair(
        "Is there {}?",
        [
            "Is there no {}?",
            "Can {} be ruled out?",
            "Is {} absent?",
            "Is the image free of {}?",
            "Is {} not seen?",
        ],
        draw_phrase("finding", "defect"),
    ),
    draw_pair(
        "Is this {}?", ["Is this not {}?", "Is it untrue that this is {}?"], draw_phrase("normal", "abnormal")
    ),
    draw_pair(
        "Is the {} visible?",
        ["Is the {} not visible?", "Does this image not show the {}?"],
        draw_phrase("part", task="anatomy"),
    ),
)
OPTIONS = st.one_of(
    st.lists(phrases, min_size=2, max_size=4)
    for phrases in (
        draw_phrase("kind", "property", "agent", task="modality"),
        draw_phrase("property", task="plane"),
        draw_phrase("part"),
        draw_phrase("finding"),
    )
)
QUESTIONS = OPPOSITES.flatmap(st.sampled_from) | OPTIONS.map(
    lambda options: f"Is this {' or '.join(options)}?"
)
WORDS = """
is this the a not no or and , . ? without there can be ruled out ct t1 contrast iv gi axial chest liver lung
left effusion enlarged heart normal wrong what which side plane organ visible of in anything present absent
xq
"""


def get_meaning(intent):
    return intent.task, intent.operation, intent.answers, intent.also, intent.side


@SEEDED
@given(OPPOSITES)
def test_parse_negation_flips_answer_or_declines(parser, opposites):
    positive, negative = map(parser.parse, opposites)
    if isinstance(positive, Intent) and isinstance(negative, Intent):
        assert negative.task == positive.task
        assert negative.answers == {"yes": positive.answers["no"], "no": positive.answers["yes"]}


@SEEDED
@given(OPTIONS.flatmap(lambda options: st.tuples(st.just(options), st.permutations(options))))
def test_parse_option_order_changes_nothing(parser, orders):
    first, second = (parser.parse(f"Is this {', '.join(order[:-1])} or {order[-1]}?") for order in orders)
    assert first == second or type(first) is type(second) is Declined


@SEEDED
@given(QUESTIONS)
def test_parse_interpreted_as_has_same_meaning(parser, question):
    intent = parser.parse(question)
    if isinstance(intent, Intent):
        assert get_meaning(parser.parse(intent.interpreted_as)) == get_meaning(intent)


@SEEDED
@given(
    QUESTIONS,
    st.sampled_from(
        [
            "{} Answer yes or no.",
            "{} Reply in JSON.",
            "Question: {} Answer:",
            "Hi doctor, {} Thanks!",
            " {}\t",
        ]
    ),
)
def test_parse_wrapper_and_letter_case_change_nothing(parser, question, wrapper):
    assert parser.parse(wrapper.format(question).upper()) == parser.parse(question)


@SEEDED
@given(QUESTIONS, st.sampled_from(["pericardial", "needed", "again", "severe", "xq"]), st.integers(0, 8))
def test_parse_extra_content_word_declines(parser, question, word, index):
    words = question.removesuffix("?").split()
    assert isinstance(parser.parse(" ".join([*words[:index], word, *words[index:]])), Declined)


@SEEDED
@given(st.lists(st.sampled_from(WORDS.split()), max_size=7).map(" ".join) | st.text(max_size=40) | QUESTIONS)
def test_parse_any_text_declines_or_gives_disjoint_known_labels(parser, vocabulary, question):
    intent = parser.parse(question)
    if isinstance(intent, Intent):
        labels = [label for members in intent.answers.values() for label in members]
        assert len(labels) == len(set(labels)) > 0
        assert set(labels) <= set(vocabulary.labels[intent.task])
