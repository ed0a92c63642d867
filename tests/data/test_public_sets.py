"""ChestX-ray14, FracAtlas and SLAKE: their layouts, and what implications.toml derives from them."""

import shutil
from collections import Counter

import pytest

from radvqa.errors import InvalidInputError, NotFoundError
from radvqa_training.config.curation import CurationSettings
from radvqa_training.curation.prepare import prepare_data
from radvqa_training.data.custom_tasks import define_custom_tasks
from radvqa_training.data.evidence import collect_evidence
from radvqa_training.data.labeling import label_records
from radvqa_training.data.loading import list_images, read_records
from radvqa_training.data.readers.dataset import open_datasets
from radvqa_training.data.records import Box, get_patient_side, select_rows
from support.data_sets import (
    load_samples,
    load_split,
    write_2019,
    write_chest_table,
    write_images,
    write_lines,
    write_slake,
)

FRACATLAS_COLUMNS = (
    "hand,leg,hip,shoulder,mixed,hardware,multiscan,fractured,fracture_count,frontal,lateral,oblique"
)


def collect_by_id(records):
    evidence = collect_evidence(records, define_custom_tasks(records, set()))
    return {image.id: facts for image, facts in evidence.items()}


@pytest.fixture
def official_chest(tmp_path):
    root = tmp_path / "nih"
    write_images(
        root, "images_001/images/00000001_000.png", "images_002/00000002_000.png", "00000003_000.png"
    )
    write_lines(
        root / "Data_Entry_2017_v2020.csv",
        "Image Index,Finding Labels,Follow-up #,Patient ID,View Position,OriginalImage[Width,Height],",
        "00000001_000.png,Infiltration|Pleural_Thickening,0,1,AP,2682,2749,",
        "00000002_000.png,No Finding,0,2,PA,2500,2048,",
        "00000003_000.png,Mass,0,3,PA,2500,2048,",
    )
    write_lines(
        root / "BBox_List_2017.csv",
        "Image Index,Finding Label,Bbox [x,y,w,h],,,",
        "00000001_000.png,Infiltrate,128,256,256,512,,,",
    )
    write_lines(root / "train_val_list.txt", "00000001_000.png", "00000002_000.png")
    write_lines(root / "test_list.txt", "00000003_000.png")
    return root


@pytest.mark.parametrize("is_zipped", [False, True])
def test_chest_official_layout_gives_states_boxes_and_views(official_chest, is_zipped):
    shutil.make_archive(official_chest, "zip", official_chest)
    path = official_chest.with_suffix(".zip") if is_zipped else official_chest
    abnormal, normal = load_samples("train", path).values()
    assert abnormal.states["finding"] == {"infiltration": True, "pleural thickening": True}
    assert normal.states["finding"] == {"infiltration": False, "pleural thickening": False}
    assert abnormal.boxes == {"finding": {"infiltration": (Box(0.125, 0.25, 0.25, 0.5),)}}
    assert [
        (sample.get_label("normality"), sample.domain, sample.image.view) for sample in (abnormal, normal)
    ] == [
        ("abnormal", "chest_radiograph", "AP"),
        ("normal", "chest_radiograph", "PA"),
    ]
    assert [record.image.case for record in load_split("test", path)] == ["chest-xray14/3"]
    with pytest.raises(NotFoundError, match="has no val split, only: train, test"):
        load_split("val", path)


def test_chest_official_layout_unknown_finding_is_refused(official_chest):
    entries = official_chest / "Data_Entry_2017_v2020.csv"
    entries.write_text(entries.read_text().replace("No Finding", "Nothing"))
    with pytest.raises(InvalidInputError, match="line 3: 'nothing' is not one of the 14 findings"):
        load_split("train", official_chest)


@pytest.mark.parametrize("cells", ["mass,10,20,30,40", "tumor,0.1,0.2,0.3,0.4"])
def test_chest_table_box_in_pixels_or_of_unknown_finding_is_refused(tmp_path, cells):
    write_chest_table(tmp_path, ("a.png", "train", 1, "PA", "mass"))
    write_lines(tmp_path / "boxes.csv", "image,finding,x,y,width,height", f"images/a.png,{cells}")
    with pytest.raises(InvalidInputError, match=r"boxes\.csv, line 2: the (box|finding)"):
        load_split("train", tmp_path)


@pytest.mark.parametrize(
    ("box_lefts", "side"), [([0.1], "right"), ([0.7], "left"), ([0.1, 0.7], "bilateral")]
)
def test_patient_side_is_opposite_of_image_side(box_lefts, side):
    assert get_patient_side([Box(left, 0.5, 0.2, 0.2) for left in box_lefts]) == side


def test_fracatlas_official_layout_without_fracture_is_not_normal(tmp_path):
    write_images(tmp_path / "images", "Fractured/IMG0000019.jpg", "Non_fractured/IMG0000020.jpg")
    write_lines(
        tmp_path / "dataset.csv",
        f"image_id,{FRACATLAS_COLUMNS}",
        "IMG0000019.jpg,1,0,0,0,0,0,0,1,1,1,0,0",
        "IMG0000020.jpg,0,0,1,0,0,0,0,0,0,0,1,0",
    )
    write_lines(tmp_path / "Annotations" / "YOLO" / "IMG0000019.txt", "0 0.5 0.25 0.5 0.25", "")
    write_lines(tmp_path / "Annotations" / "YOLO" / "IMG0000020.txt", "")
    records = load_split("train", tmp_path)
    assert [record.image.case for record in records] == ["fracatlas/0", "fracatlas/1"]
    hand, hip = collect_by_id(records).values()
    assert hand.boxes == {"finding": {"fracture": (Box(0.25, 0.125, 0.5, 0.25),)}}
    assert [facts.get_states("finding") for facts in (hand, hip)] == [{"fracture": True}, {"fracture": False}]
    assert [facts.get_known_label("normality") for facts in (hand, hip)] == ["abnormal", None]
    assert [facts.get_states("anatomy").get("bladder") for facts in (hand, hip)] == [False, None]
    assert hip.get_known_label("domain") == "limb_radiograph"


@pytest.fixture
def slake(tmp_path):
    answers = {
        "Does the picture contain spleen?": "No",
        "What diseases are included in the picture?": "Liver Cancer",
    }
    return write_slake(
        tmp_path / "slake",
        "train.json",
        (540, "CT", "Abdomen", answers, {"Left Kidney": [64, 32, 16, 8]}),
        (541, "CT", "Abdomen", {"Does the picture contain spleen?": "Yes"}, {}),
        (1, "MRI", "Abdomen", {"Does the picture contain kidney?": "No"}, {}),
        (41, "MRI", "Brain", {"Is there a mass?": "Yes"}, {}),
    )


def test_slake_rows_boxes_and_region_give_anatomy(slake):
    records = load_split("train", slake)
    evidence = collect_by_id(records)
    states = evidence["xmlab540"].get_states("anatomy")
    expected = {"spleen": False, "kidney": True, "liver": True, "spine": True, "brain": False, "lung": None}
    assert {label: states.get(label) for label in expected} == expected
    assert evidence["xmlab540"].boxes["anatomy"] == {"kidney": (Box(0.5, 0.25, 0.125, 0.0625),)}
    assert evidence["xmlab41"].get_states("finding") == {}
    assert [image.case for image in list_images(records)] == ["slake/536", "slake/536", "slake/0", "slake/41"]


def test_slake_abdominal_mr_is_left_out_of_redistributable_weights(slake, tmp_path):
    labeled = prepare_data(CurationSettings(), [slake], ["anatomy"], tmp_path, 0, redistributable_only=True)
    assert [sample.image.id for sample in labeled.samples] == ["xmlab540", "xmlab541", "xmlab41"]


def test_model_labelled_organs_are_trained_on_but_never_scored(slake, tmp_path):
    records = load_split(
        "train", write_2019(tmp_path, "train", {"synpic1629": "cyst", "synpic1": "cyst"}), slake
    )
    evidence = collect_by_id(records)

    states = evidence["synpic1629"].get_states("anatomy")

    assert [states.get(organ) for organ in ("rectum", "liver", "bladder")] == [True, False, None]
    assert evidence["synpic1629"].get_states("anatomy", include_implied=False) == {}
    assert evidence["synpic1"].get_states("anatomy") == {}


def test_slake_free_text_adds_no_diagnosis_beside_vqa_med(slake, tmp_path):
    records = load_split("train", write_2019(tmp_path, "train", {"synpic1": "cyst"}), slake)
    assert label_records(records).tasks["abnormality"].labels == ("cyst",)


@pytest.mark.parametrize(
    ("name", "split", "image_count", "row_count"),
    [
        ("vqa-med-2019", "train", 3200, 12_792),
        ("vqa-med-2020", "train", 4000, 4000),
        ("vqa-med-2021", "val", 500, 500),
        ("vqa-rad", "train", 303, 1733),
        ("chest-xray14", "val", 560, 0),
        ("fracatlas", "train", 1669, 0),
        ("slake", "val", 96, 1053),
    ],
)
def test_real_set_has_published_size(shared_data, name, split, image_count, row_count):
    records = read_records(open_datasets([shared_data / name]), split)
    assert (len(list_images(records)), len(select_rows(records))) == (image_count, row_count)


def test_real_2019_validation_has_500_rows_in_each_category(shared_data):
    rows = read_records(open_datasets([shared_data / "vqa-med-2019"]), "val")
    assert Counter(row.category for row in rows) == dict.fromkeys(
        ["modality", "plane", "organ", "abnormality"], 500
    )


def test_real_slake_labels_agree_with_implied_anatomy(shared_data):
    evidence = collect_by_id(read_records(open_datasets([shared_data / "slake"]), "train")).values()
    agreements = [
        state == facts.implied_states["anatomy"][label]
        for facts in evidence
        for label, state in facts.states["anatomy"].items()
        if label in facts.implied_states.get("anatomy", {})
    ]
    assert len(agreements) > 100
    assert sum(agreements) / len(agreements) > 0.97


def test_real_trunk_images_never_lack_spine(shared_data):
    datasets = open_datasets([shared_data / name for name in ("vqa-med-2019", "slake", "vqa-rad")])
    evidence = collect_by_id(read_records(datasets, "train")).values()
    states = {
        facts.get_states("anatomy").get("spine")
        for facts in evidence
        if facts.get_known_label("domain") == "ct"
    }
    assert states == {True, None}
