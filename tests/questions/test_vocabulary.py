import json
import re
from itertools import chain
from typing import get_args

import pytest
from pydicom.sr.codedict import CONCEPTS

from radvqa.errors import CorruptBundleError
from radvqa.questions import Declined, QuestionParser, Vocabulary, build_vocabulary
from radvqa.questions.grammar import load_grammar_tables
from radvqa.questions.terms import Role
from support.release import RELEASED_BUNDLE


def test_base_vocabulary_codes_are_in_pydicom_tables(vocabulary):
    known = {
        (scheme, value, meaning)
        for scheme, keywords in CONCEPTS.items()
        for entries in keywords.values()
        for value, (meaning, _) in entries.items()
    }
    for task in vocabulary.tasks.values():
        for label, code in task.codes.items():
            assert (code.scheme, code.value, code.meaning) in known, label


def test_base_vocabulary_terms_refer_to_known_names(vocabulary):
    names = {term.name for term in vocabulary.terms}
    for term in vocabulary.terms:
        assert term.labels, term.name
        assert {*term.sites, *term.regions, term.within, term.covered_by} - {None} <= names, term.name


def test_grammar_patterns_use_only_defined_classes():
    tables = load_grammar_tables()
    patterns = [*tables["rules"].values(), *tables["reductions"].values()]
    patterns += [*tables["triggers"].values(), *chain.from_iterable(tables["frames"].values())]
    defined = {*tables["classes"], *(role.upper() for role in get_args(Role)), "CUE", "COMMA", "ATTRIBUTE"}
    assert set(re.findall("[A-Z_]{2,}(?![a-z])", re.sub("[a-z][a-z_]*", "", " ".join(patterns)))) <= defined


def test_save_then_load_gives_equal_vocabulary(vocabulary, tmp_path):
    vocabulary.save(tmp_path)
    assert Vocabulary.load(tmp_path) == vocabulary


def test_load_format_1_keeps_labels_and_gets_grammar():
    stored = json.loads((RELEASED_BUNDLE / "vocabulary.json").read_bytes())
    converted = Vocabulary.load(RELEASED_BUNDLE)
    assert {task: list(labels) for task, labels in converted.labels.items()} == stored["labels"]
    parser = QuestionParser.load(RELEASED_BUNDLE, converted)
    assert parser.parse("Can an abnormality be ruled out?").answers["yes"] == {"normal"}
    assert isinstance(parser.parse("Anything new?"), Declined)


def test_load_format_1_recovers_meaning_of_own_labels(tmp_path):
    terms = [
        {"name": "OCT", "topic": "modality", "labels": ["OCT"], "unsure": []},
        {"name": "ct", "topic": "modality", "labels": ["cone beam CT"], "unsure": ["OCT"]},
        {"name": "mri", "topic": "modality", "labels": ["MR scan"], "unsure": ["OCT"]},
    ]
    fields = {"labels": {"modality": ["MR scan", "OCT", "cone beam CT"]}, "terms": terms}
    (tmp_path / "vocabulary.json").write_text(json.dumps(fields))
    parser = QuestionParser(Vocabulary.load(tmp_path))
    assert parser.parse("Is this a CT?").answers == {"yes": {"cone beam CT"}, "no": {"MR scan"}}
    assert parser.parse("Is this OCT?").answers["yes"] == {"OCT"}


@pytest.mark.parametrize(
    "content", ["", "[]", "5", '{"labels": {"unknown": ["a"]}}', '{"format_version": 2}']
)
def test_load_damaged_file_raises(tmp_path, content):
    (tmp_path / "vocabulary.json").write_text(content)
    with pytest.raises(CorruptBundleError, match=r"vocabulary\.json"):
        Vocabulary.load(tmp_path)


def test_build_vocabulary_group_with_missing_label_is_declined():
    parser = QuestionParser(build_vocabulary({"anatomy": {"kidney": frozenset({"kidney"})}}))
    assert parser.parse("Is the kidney visible?").answers["yes"] == {"kidney"}
    assert isinstance(parser.parse("Is the urinary system visible?"), Declined)


def test_add_labels_known_spelling_is_not_repeated(vocabulary):
    extended = vocabulary.add_labels("abnormality", ["CYST", "ER+ tumor", "ER- tumor", "er+  tumor"])
    assert extended.labels["abnormality"] == ("cyst", "stone", "ER+ tumor", "ER- tumor")
    assert extended.find_label("modality", "CT w/contrast (IV)") == "ct with iv contrast"
