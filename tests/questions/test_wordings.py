"""The parser on whole sets of wordings: the hard ones, and those of the public data sets."""

import json
from collections import Counter

import pytest

from radvqa.questions import Intent, QuestionParser, Vocabulary
from radvqa.questions.grammar import Grammar, load_grammar_tables
from radvqa_training.questions import measure
from support.rows import read_2019_rows


@pytest.fixture(scope="module")
def starter_parser(starter):
    return QuestionParser.load(starter, Vocabulary.load(starter))


def assert_targets_met(outcomes):
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    assert verdicts["misread"] <= 0.005 * verdicts.total()
    assert verdicts["understood"] >= 0.8 * (verdicts["understood"] + verdicts["missed"]) > 0


@pytest.mark.parametrize("name", measure.WORDING_SETS)
def test_score_wordings_none_is_misread(parser, starter_parser, name):
    for outcomes in (list(measure.score_wordings(tested, name)) for tested in (parser, starter_parser)):
        assert [outcome.question for outcome in outcomes if outcome.verdict == "misread"] == []
        assert_targets_met(outcomes)


def test_parse_without_triggers_gives_same_results(parser, vocabulary, monkeypatch):
    monkeypatch.setitem(load_grammar_tables(), "triggers", {})
    monkeypatch.setattr("radvqa.questions.parser.create_grammar", Grammar)  # Bypasses the cache.
    exhaustive_parser = QuestionParser(vocabulary)
    for name in measure.WORDING_SETS:
        for outcome in measure.score_wordings(parser, name):
            assert exhaustive_parser.parse(outcome.question) == outcome.result


def test_score_vqa_rad_kept_out_half_meets_targets(parser, shared_data):
    path = shared_data / "vqa-rad" / "VQA_RAD Dataset Public.json"
    assert_targets_met(measure.score_vqa_rad(parser, path, "kept_out"))


def test_measure_command_prints_totals(starter, capsys):
    measure.main(str(starter))
    assert "first set: 0 of 400 misread" in capsys.readouterr().out


def test_parse_2019_row_can_get_reference_answer(starter_parser, shared_data):
    for question, answer in {(row.question, row.answers[0]) for row in read_2019_rows(shared_data)}:
        intent = starter_parser.parse(question)
        assert (starter_parser.vocabulary.find_label(intent.task, answer) or answer) in intent.answers, (
            question
        )


def test_parse_2020_wording_has_its_polarity(starter_parser, shared_data):
    for question in (shared_data / "vqa-med-2020" / "questions.txt").read_text().splitlines():
        intent = starter_parser.parse(question)
        if question.startswith("what"):
            assert intent.task == "abnormality", question
        else:
            assert intent.answers["yes"] == {"normal" if " normal" in question else "abnormal"}, question


def test_parse_slake_yes_or_no_questions_mostly_understood(parser, shared_data):
    rows = json.loads((shared_data / "slake" / "validate.json").read_bytes())
    results = [parser.parse(row["question"]) for row in rows if row["answer"].lower() in ("yes", "no")]
    intents = [result for result in results if isinstance(result, Intent)]
    assert {intent.operation for intent in intents} == {"verify"}
    assert len(intents) >= 0.75 * len(results)
