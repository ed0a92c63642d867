"""`OutputProcessor` on constructed model outputs. No graph runs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radvqa.engine import AnswerOptions, ModelOutput, describe_tasks
from radvqa.engine.input_processor import InputProcessor
from radvqa.engine.output_processor import OutputProcessor
from radvqa.imaging.metadata import NO_METADATA, ImageMetadata
from radvqa.questions import QuestionParser
from radvqa.schemas import ImageInfo
from radvqa.tasks.base import TaskContext
from radvqa.tasks.factory import create_tasks
from support.two_graph_bundle import CASES, CT, LABELS, MANIFEST, MAP_SIZE, T1, T2, XRAY, create_vocabulary

CONTEXT = TaskContext(MANIFEST, create_vocabulary(), CASES)
TASKS = create_tasks(CONTEXT)
INPUT_PROCESSOR = InputProcessor(CONTEXT, TASKS, QuestionParser(CONTEXT.vocabulary))
OUTPUT_PROCESSOR = OutputProcessor(CONTEXT, TASKS)

EFFUSION = "Is there a pleural effusion?"
NORMAL = "Is this image normal?"
DIAGNOSIS = "What is the primary abnormality?"
SIDE = "Which side is the effusion on?"


def build_output(domains=("any",), *, similarities=(0, 0, 0), bright_columns=(), chest_abnormal=0.5, **tasks):
    """Each task is given as `{label: probability}`. Other labels share the rest, or get 0.3 if multilabel."""

    def compute_logits(task):
        probabilities = tasks.get(task, {})
        if MANIFEST.tasks[task].type == "multilabel":
            values = np.array([probabilities.get(label, 0.3) for label in LABELS[task]])
            return np.log(values / (1 - values))
        rest = (1 - sum(probabilities.values())) / max(1, len(LABELS[task]) - len(probabilities))
        return np.log([probabilities.get(label, rest) for label in LABELS[task]])

    maps = np.full((len(LABELS["finding"]), MAP_SIZE, MAP_SIZE), -3.0)
    maps[0, :, list(bright_columns)] = 3
    order = np.argsort(similarities)[::-1]
    return ModelOutput(
        tensors={
            "general": {task: compute_logits(task) for task in LABELS if task not in ("finding", "side")},
            "specialist": {
                "finding": compute_logits("finding"),
                "finding_heat": maps,
                "chest_normality": np.log([1 - chest_abnormal, chest_abnormal]),
            },
        },
        detector_logits=np.array([1 if name in domains else -1 for name in MANIFEST.detectors]),
        neighbor_indices=np.array([*order, -1]),
        neighbor_similarities=np.array([*np.take(similarities, order), 0]),
        label_similarities=np.array([*similarities[:2], 0]),
    )


def build_chest(**arguments):
    return build_output(("any", "chest"), **arguments)


def select_requested_tensors(output, request):
    """Keep only what the model runner would return, so that a missing dependency fails."""
    tensors = {
        graph: {name: values for name, values in output.tensors[graph].items() if name in needed.output_names}
        for graph, needed in request.graphs.items()
    }
    return replace(output, tensors=tensors)


def ask(question, *outputs, metadata=NO_METADATA, **options):
    request = INPUT_PROCESSOR.parse([question], AnswerOptions(**options), None)
    outputs = [select_requested_tensors(output, request) for output in outputs]
    image = ImageInfo(format="png", width=64, height=64)
    (answer,) = OUTPUT_PROCESSOR.build_answers(request, outputs, metadata, image)
    assert answer.status != "unsupported_question", answer.reason
    return answer


def list_statements(answer):
    return [(statement.label, statement.present, statement.laterality) for statement in answer.statements]


def test_multiclass_answer_sums_the_labels_of_its_term():
    answer = ask("Is this an MRI?", build_output(modality={T1: 0.4, T2: 0.35}))

    assert (answer.answer, answer.confidence, answer.source) == ("yes", 0.75, "image")
    assert list_statements(answer) == [("mri", True, None)]
    assert [(case.id, case.answer) for case in answer.similar_cases] == [
        ("case-2", "no"),
        ("case-1", "no"),
        ("case-0", "yes"),
    ]


def test_multiclass_choice_outside_most_of_the_mass_is_uncertain():
    answer = ask("T1 or T2?", build_output(modality={CT: 0.7, T1: 0.29, T2: 0.001}))

    assert (answer.status, answer.candidates[0].answer) == ("uncertain", "t1")
    assert answer.confidence <= 0.3


@pytest.mark.parametrize(
    ("plane", "expected"), [({"axial": 0.9}, "yes"), ({"sagittal": 0.9}, "no")], ids=["both", "one"]
)
def test_conjunction_needs_every_part(plane, expected):
    answer = ask("Is this an axial CT?", build_output(modality={CT: 0.99}, plane=plane))

    assert answer.answer == expected


def test_image_that_fails_the_radiology_gate_is_unsupported():
    answer = ask("What plane is this?", build_output(domains=("chest",)), min_confidence=0)

    assert (answer.status, answer.candidates) == ("unsupported_image", [])
    assert "radiology" in answer.reason


@pytest.mark.parametrize(
    ("probability", "present", "ruled_out"),
    [(0.05, "no", "yes"), (0.2, None, None), (0.6, None, None), (0.8, "yes", "no")],
)
def test_multilabel_thresholds_decide_both_wordings(probability, present, ruled_out):
    output = build_chest(finding={"effusion": probability})

    answers = [ask(question, output) for question in (EFFUSION, "Can an effusion be ruled out?")]

    assert [answer.answer for answer in answers] == [present, ruled_out]
    expected_statements = [("effusion", present == "yes", None)] if present else []
    assert list_statements(answers[0]) == list_statements(answers[1]) == expected_statements


def test_multilabel_rule_in_below_one_half_ranks_the_stated_answer_first():
    answer = ask("Is there a pneumothorax?", build_chest(finding={"pneumothorax": 0.45}))

    assert (answer.answer, answer.candidates[0].answer, answer.confidence) == ("yes", "yes", 0.45)


@pytest.mark.parametrize("probability", [0.0001, 0.9999])
def test_multilabel_label_without_thresholds_is_uncertain(probability):
    answer = ask("Is there a hernia?", build_chest(finding={"hernia": probability}), min_confidence=0.9)

    assert answer.status == "uncertain"
    assert "no validated threshold" in answer.reason


def test_multilabel_label_outside_its_domain_names_the_domain():
    fracture = ask("Is there a fracture?", build_chest(finding={"fracture": 0.99}))
    effusion = ask(EFFUSION, build_output(("any", "limb"), finding={"effusion": 0.99}))

    assert fracture.status == effusion.status == "unsupported_image"
    assert "limb radiographs" in fracture.reason and "frontal chest radiographs" in effusion.reason


def test_multilabel_list_names_the_stated_labels_within_the_domain():
    output = build_chest(finding={"effusion": 0.9, "pneumothorax": 0.5, "hernia": 0.95, "fracture": 0.99})

    answer = ask("Which findings are there?", output)

    assert (answer.answer, answer.confidence) == ("effusion, pneumothorax", 0.5)
    assert [candidate.answer for candidate in answer.candidates] == ["effusion", "pneumothorax", "hernia"]


def test_multilabel_empty_list_is_uncertain_and_names_what_is_ruled_out():
    answer = ask("Which findings are there?", build_chest(finding={"effusion": 0.01}))

    assert (answer.status, answer.reason) == ("uncertain", "None can be ruled in. Ruled out: effusion.")


@pytest.mark.parametrize(("min_confidence", "expected"), [(0, "no"), (0.5, None), (0.75, None)])
def test_min_confidence_overrides_two_thresholds_only_below_one_half(min_confidence, expected):
    answer = ask(EFFUSION, build_chest(finding={"effusion": 0.2}), min_confidence=min_confidence)

    assert answer.answer == expected
    assert bool(answer.warnings) == (expected is not None)


def test_min_confidence_withholds_a_decided_answer():
    assert ask(EFFUSION, build_chest(finding={"effusion": 0.8}), min_confidence=0.9).status == "uncertain"


@pytest.mark.parametrize(
    ("bright_columns", "side", "is_left"),
    [([3], "left", "yes"), ([0], "right", "no"), ([0, 3], "bilateral", "yes")],
)
def test_side_is_the_patients_side(bright_columns, side, is_left):
    output = build_chest(finding={"effusion": 0.9}, bright_columns=bright_columns)

    answer = ask(SIDE, output)

    assert (answer.topic, answer.answer) == ("side", side)
    assert list_statements(answer) == [("effusion", True, side)]
    verified = ask("Is there a left effusion?", output)
    assert verified.answer == is_left
    assert list_statements(verified)[-1] == ("effusion", is_left == "yes", "left")


@pytest.mark.parametrize("probability", [0.01, 0.5])
def test_side_of_a_finding_that_is_not_ruled_in_is_not_stated(probability):
    output = build_chest(finding={"effusion": probability}, bright_columns=[3])

    answer = ask(SIDE, output)

    assert answer.status == "uncertain"
    assert "assumes" in answer.reason and "effusion" in answer.reason
    assert ask("Is there a left effusion?", output).answer == ("no" if probability < 0.1 else None)


@pytest.mark.parametrize("question", ["Which side is the pneumothorax on?", "Is there a left pneumothorax?"])
@pytest.mark.parametrize("min_confidence", [None, 0])
def test_side_without_calibration_is_never_located(question, min_confidence):
    answer = ask(question, build_chest(finding={"pneumothorax": 0.9}), min_confidence=min_confidence)

    assert "side" in (answer.reason or answer.warnings[0])
    assert answer.answer not in ("left", "right", "bilateral")


def test_normality_uses_the_logits_and_thresholds_of_the_first_domain():
    arguments = {"normality": {"abnormal": 0.85}, "chest_abnormal": 0.2}

    chest, other, limb = (
        ask(NORMAL, build_output(("any", *domains), **arguments)) for domains in (["chest"], [], ["limb"])
    )

    assert (chest.answer, other.answer, limb.answer) == ("yes", "no", None)
    assert list_statements(chest) == [("normal", True, None), ("abnormal", False, None)]
    assert list_statements(other) == [("abnormal", True, None)]


def test_stated_finding_excludes_normal():
    answer = ask(NORMAL, build_chest(finding={"pneumothorax": 0.41}, chest_abnormal=0.01))

    assert answer.status == "uncertain"


def test_settling_constraint_states_a_multiclass_task_without_thresholds():
    output = build_output(("any", "limb"), finding={"fracture": 0.9}, normality={"abnormal": 0.2})

    answer = ask(NORMAL, output)

    assert (answer.answer, answer.confidence) == ("no", 0.9)


def test_stated_diagnosis_blocks_the_answers_that_contradict_it():
    output = build_chest(
        abnormality={"tension pneumothorax": 0.8},
        similarities=(0.1, 0.95, 0.1),
        finding={"pneumothorax": 0.01},
        chest_abnormal=0.01,
    )

    answers = [ask(question, output).answer for question in (DIAGNOSIS, "Is there a pneumothorax?", NORMAL)]

    assert answers == ["tension pneumothorax", None, None]


def test_diagnosis_is_stated_only_for_a_known_case():
    new, known = (
        ask(DIAGNOSIS, build_output(abnormality={"meningioma": 0.9}, similarities=(similarity, 0, 0)))
        for similarity in (0.5, 0.9)
    )

    assert (new.answer, new.candidates[0].answer, known.answer) == (None, "meningioma", "meningioma")


def test_diagnosis_with_the_nearest_case_is_ranked_first():
    answer = ask(DIAGNOSIS, build_output(abnormality={"meningioma": 0.6}, similarities=(0.2, 0.7, 0)))

    assert answer.candidates[0].answer == "tension pneumothorax"


@pytest.mark.parametrize(
    ("skull", "liver", "expected"),
    [(0.95, 0.3, ["yes", "no"]), (0.95, 0.99, ["yes", None]), (0.8, 0.3, [None, None])],
    ids=["implied", "disputed", "region unsure"],
)
def test_body_region_settles_anatomy_unless_disputed(skull, liver, expected):
    output = build_output(organ={"skull and contents": skull}, anatomy={"liver": liver})

    assert [ask(f"Is the {organ} visible?", output).answer for organ in ("brain", "liver")] == expected


@pytest.mark.parametrize(("ct", "expected"), [(0.99, None), (0.01, "no")])
def test_false_premise_is_named_and_not_answered(ct, expected):
    output = build_output(modality={CT: ct, T1: 0.995 - ct}, normality={"abnormal": 0.95})

    answer = ask("Is this MRI normal?", output)

    assert answer.answer == expected
    assert expected or ("assumes" in answer.reason and "MRI" in answer.reason)


def test_every_false_premise_is_named():
    output = build_output(
        modality={CT: 0.99}, organ={"skull and contents": 0.99}, normality={"abnormal": 0.95}
    )

    answer = ask("Is this knee MRI abnormal?", output)

    assert (answer.status, answer.reason.count("assumes")) == ("uncertain", 2)


def test_header_settles_an_answer_and_warns_when_the_pixels_disagree():
    output, metadata = build_output(modality={T2: 0.97}), ImageMetadata(modality="mri", weighting="t1")

    answer = ask("T1 or T2?", output, metadata=metadata)
    audited = ask("T1 or T2?", output, metadata=metadata, use_metadata=False)

    assert (answer.answer, answer.source, answer.confidence) == ("t1", "metadata", 1)
    assert len(answer.warnings) == 1 and "'t1'" in answer.warnings[0]
    assert (audited.answer, audited.source, audited.warnings) == ("t2", "image", [])


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [(ImageMetadata(modality="pet"), None), (ImageMetadata(modality="mri", weighting="t1"), "no")],
    ids=["modality", "weighting"],
)
def test_presence_is_withheld_when_the_pixels_contradict_the_headers_modality(metadata, expected):
    output = build_output(modality={T2: 0.97}, normality={"abnormal": 0.95})

    assert ask(NORMAL, output, metadata=metadata).answer == expected


def test_header_restricts_the_labels_that_it_does_not_settle():
    output = build_output(modality={CT: 0.6, T1: 0.3, T2: 0.03})

    answer = ask("T1 or T2?", output, metadata=ImageMetadata(modality="mri"))

    assert (answer.answer, answer.source) == ("t1", "image")


@pytest.mark.parametrize(
    ("question", "metadata", "expected"),
    [
        ("What modality is this?", ImageMetadata(modality="ct"), "ct"),
        ("What modality is this?", ImageMetadata(modality="x-ray"), XRAY),
        ("Is this a CT?", ImageMetadata(modality="pet"), "no"),
        ("Is this an axial CT?", ImageMetadata(modality="ct", plane="axial"), "yes"),
        ("Is this an axial CT?", ImageMetadata(modality="ct", plane="sagittal"), "no"),
        ("Was contrast given?", ImageMetadata(modality="ct", contrast=("contrast",)), "yes"),
        ("Was contrast given?", ImageMetadata(modality="mri", weighting="t2", contrast=("contrast",)), "yes"),
    ],
)
def test_header_answers_without_pixels(question, metadata, expected):
    answer = ask(question, metadata=metadata)

    assert (answer.answer, answer.source) == (expected, "metadata")


@pytest.mark.parametrize(
    "metadata", [ImageMetadata(modality="ct"), ImageMetadata(modality="mri", weighting="t2")]
)
def test_absent_contrast_tag_is_not_a_negative(metadata):
    answer = ask(
        "Was contrast given?", build_output(modality={"ct with iv contrast": 0.9}), metadata=metadata
    )

    assert (answer.answer, answer.source) == ("yes", "image")


@pytest.mark.parametrize(
    ("metadata", "status"),
    [
        (ImageMetadata(modality="ct"), "unsupported_image"),
        (ImageMetadata(modality="x-ray", view="lateral"), "unsupported_image"),
        (ImageMetadata(modality="x-ray", view="pa"), "answered"),
    ],
)
def test_header_keeps_an_image_out_of_an_incompatible_domain(metadata, status):
    assert ask(EFFUSION, build_chest(finding={"effusion": 0.9}), metadata=metadata).status == status


def test_several_frames_are_averaged_without_those_that_fail_the_gate():
    frames = [build_output(modality={CT: 0.9}, plane={"axial": value}) for value in (0.9, 0.4, 0.8)]

    answer = ask("Is this axial?", *frames, build_output(domains=(), plane={"axial": 0.01}))

    assert (answer.answer, answer.confidence) == ("yes", 0.7)


def test_heat_map_of_each_listed_finding_is_its_own():
    output = build_chest(finding={"effusion": 0.9}, bright_columns=[3])

    answer = ask("Which findings are there?", output, heat_map=True)

    effusion, other = (np.array(candidate.heat_map) for candidate in answer.candidates[:2])
    assert answer.heat_map == effusion.tolist()
    assert (effusion[:, -1].min(), effusion[:, 0].max(), other.max()) == (1, 0, 0)


def test_heat_map_that_the_graph_lacks_is_null():
    assert ask("What plane is this?", build_output(), heat_map=True).heat_map is None


_PROBABILITIES = st.floats(0.001, 0.999)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(_PROBABILITIES, _PROBABILITIES, _PROBABILITIES, _PROBABILITIES, st.floats(0, 1))
def test_answers_about_one_image_never_conflict(effusion, pneumothorax, abnormal, diagnosis, similarity):
    output = build_chest(
        finding={"effusion": effusion, "pneumothorax": pneumothorax},
        chest_abnormal=abnormal,
        abnormality={"tension pneumothorax": diagnosis},
        similarities=(0, similarity, 0),
        bright_columns=[0],
    )
    questions = (EFFUSION, "Is there a pneumothorax?", "Which findings are there?", SIDE, DIAGNOSIS, NORMAL)

    has_effusion, has_pneumothorax, findings, side, named, is_normal = (
        ask(q, output).answer for q in questions
    )

    assert is_normal != "yes" or not (findings or named)
    assert (has_effusion == "yes") == ("effusion" in (findings or "")) == (side is not None)
    assert named != "tension pneumothorax" or has_pneumothorax != "no"


def test_describe_tasks_lists_domains_scores_and_labels_without_threshold():
    tasks = describe_tasks(MANIFEST, CONTEXT.vocabulary)

    chest, limb = tasks["finding"].domains
    assert (chest.labels, chest.labels_without_threshold) == (
        ["effusion", "pneumothorax", "hernia"],
        ["hernia"],
    )
    assert (chest.scores, limb.description) == ({"effusion/auroc": 0.9}, "limb radiographs")
    assert [(domain.name, domain.labels) for domain in tasks["side"].domains] == [("chest", ["effusion"])]
    assert [bool(domain.labels_without_threshold) for domain in tasks["normality"].domains] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("modality", "metadata", "axial", "expected"),
    [
        ({T1: 0.45, T2: 0.45}, NO_METADATA, 0.7, "axial"),
        ({CT: 0.6, T1: 0.3}, NO_METADATA, 0.7, None),
        ({CT: 0.6, T1: 0.3}, NO_METADATA, 0.9, "axial"),
        ({CT: 0.99}, ImageMetadata(modality="mri"), 0.7, None),
    ],
    ids=["familiar", "uncertain_modality", "confident", "contradicted_modality"],
)
def test_multiclass_answer_about_unfamiliar_image_needs_more_confidence(modality, metadata, axial, expected):
    answer = ask("Which plane?", build_output(modality=modality, plane={"axial": axial}), metadata=metadata)

    assert (answer.answer, bool(answer.warnings)) == (expected, expected is None)


def test_weighting_of_image_that_contradicts_its_modality_is_uncertain():
    output = build_output(modality={CT: 0.99, T1: 0.006, T2: 0.003})

    answer = ask("T1 or T2?", output, metadata=ImageMetadata(modality="mri"))

    assert (answer.status, answer.candidates[0].answer) == ("uncertain", "t1")
