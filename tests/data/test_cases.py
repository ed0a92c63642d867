from collections import Counter
from dataclasses import replace
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from radvqa_training.data.cases import assign_folds, group_cases
from radvqa_training.data.identifiers import is_same_case
from support.data_sets import build_diagnosis_sample


def test_group_cases_close_medpix_ids_or_stated_case_are_joined():
    samples = [
        *(build_diagnosis_sample(f"synpic{number}", "cyst") for number in (100, 120, 140, 161)),
        build_diagnosis_sample("synpic101", "glioma"),
        *(build_diagnosis_sample(f"scan{number}", "cyst") for number in (1, 2)),
        *(build_diagnosis_sample(name, name, case="patient") for name in ("abscess", "fracture")),
    ]
    assert sorted(group_cases(samples)) == [[0, 1, 2], [3], [4], [5], [6], [7, 8]]


def test_group_cases_normal_images_with_close_ids_are_joined():
    samples = [build_diagnosis_sample(f"synpic{number}", None) for number in (100, 101, 300)]
    assert sorted(group_cases(samples)) == [[0, 1], [2]]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.dictionaries(st.integers(0, 400), st.sampled_from(["cyst", "glioma", None])),
    st.integers(2, 5),
    st.integers(0, 9),
)
def test_assign_folds_keeps_cases_whole_and_spreads_normal_images(findings, count, seed):
    samples = [build_diagnosis_sample(f"synpic{number}", finding) for number, finding in findings.items()]
    folds = assign_folds(samples, count, seed)
    for (first, first_fold), (second, second_fold) in combinations(zip(samples, folds, strict=True), 2):
        if first.diagnosis == second.diagnosis and is_same_case(first.image, second.image):
            assert first_fold == second_fold
    normal = Counter(fold for sample, fold in zip(samples, folds, strict=True) if not sample.diagnosis)
    spread = [normal[fold] for fold in range(count)]
    largest = max((len(case) for case in group_cases(samples) if not samples[case[0]].diagnosis), default=0)
    assert max(spread) - min(spread) <= largest


@given(st.integers(0, 40), st.integers(0, 40), st.integers(2, 5), st.integers(0, 9))
@settings(derandomize=True, max_examples=60, deadline=None)
def test_assign_folds_unrelated_normal_images_spread_evenly(normals, cysts, count, seed):
    findings = [None] * normals + ["cyst"] * cysts
    samples = [build_diagnosis_sample(f"scan{number}", finding) for number, finding in enumerate(findings)]
    folds = assign_folds(samples, count, seed)[:normals]
    spread = [folds.count(fold) for fold in range(count)]
    assert max(spread) - min(spread) <= 1


def test_assign_folds_depends_on_seed():
    samples = [build_diagnosis_sample(str(number), "cyst") for number in range(30)]
    assert assign_folds(samples, 3, 0) == assign_folds(samples, 3, 0) != assign_folds(samples, 3, 1)


def test_group_cases_stated_case_extends_medpix_chain():
    samples = [
        build_diagnosis_sample("synpic100", "cyst"),
        build_diagnosis_sample("synpic101", "cyst", case="url"),
        build_diagnosis_sample("synpic900", "glioma", case="url"),
    ]
    assert group_cases(samples) == [[0, 1, 2]]


def test_assign_folds_rare_finding_reaches_every_fold():
    samples = [
        replace(
            build_diagnosis_sample(str(number), None), labels={}, states={"finding": {"hernia": number < 5}}
        )
        for number in range(100)
    ]
    assert sorted(assign_folds(samples, 5, 0)[:5]) == [0, 1, 2, 3, 4]
