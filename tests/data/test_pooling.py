import re

import pytest
from PIL import Image, ImageDraw

from radvqa_training.data.cases import group_cases
from radvqa_training.data.pooling import load_training_records
from radvqa_training.data.readers.dataset import open_datasets
from support.data_sets import (
    DIAGNOSIS_QUESTION,
    PLANE_QUESTION,
    create_image,
    load_samples,
    load_split,
    write_2019,
    write_chest_table,
    write_images,
    write_lines,
    write_slake,
)


def write_table(directory, *rows):
    return write_lines(directory / "table.csv", "image,question,answer,split", *rows)


@pytest.mark.parametrize(("copy", "side"), [("b.png", 512), ("b.jpg", 512), ("b.webp", 300)])
def test_pooling_copy_is_merged_with_original(tmp_path, caplog, copy, side):
    create_image("a", 512).save(tmp_path / "a.png")
    create_image("a", 512).resize((side, side)).save(tmp_path / copy)
    rows = load_split(
        "train",
        write_table(
            tmp_path,
            f"a.png,{PLANE_QUESTION},axial",
            f"{copy},{PLANE_QUESTION},Axial",
            f"{copy},{DIAGNOSIS_QUESTION},cyst",
        ),
    )
    assert [(row.image.id, row.question) for row in rows] == [
        ("a", PLANE_QUESTION),
        ("a", DIAGNOSIS_QUESTION),
    ]
    assert re.search(r"line 3: b is a of .*line 2", caplog.text)
    assert re.search(r"line 3 repeats .*line 2", caplog.text)


def test_pooling_small_lesion_is_not_a_copy(tmp_path):
    image = create_image("a", 512).point(lambda gray: gray // 2)
    image.save(tmp_path / "a.png")
    ImageDraw.Draw(image).circle((200, 200), 4, fill=255)
    image.save(tmp_path / "b.png")
    assert (
        len(
            load_split(
                "train",
                write_table(tmp_path, f"a.png,{PLANE_QUESTION},axial", f"b.png,{PLANE_QUESTION},axial"),
            )
        )
        == 2
    )


def test_pooling_image_in_other_validation_split_is_dropped(tmp_path, caplog):
    validation = write_2019(tmp_path, "val", {"synpic1": "cyst", "synpic2": "cyst"})
    Image.open(validation / "Val_images" / "synpic1.jpg").save(tmp_path / "same-create_image.png")
    write_images(tmp_path, "synpic2.png", "own.png")
    own = write_table(
        tmp_path, *(f"{name}.png,{PLANE_QUESTION},axial" for name in ("same-create_image", "synpic2", "own"))
    )
    assert [row.image.id for row in load_split("train", own, validation)] == ["own"]
    assert "same-create_image is synpic1" in caplog.text


def test_validation_split_keeps_every_row(tmp_path):
    write_images(tmp_path, "a.png", "b.png")
    own = write_table(
        tmp_path,
        *[f"a.png,{PLANE_QUESTION},axial,{split}" for split in ("train", "val", "val")],
        f"b.png,{PLANE_QUESTION},axial",
    )
    assert len(load_split("val", own)) == 2
    assert [row.image.id for row in load_split("train", own)] == ["b"]


def test_pooling_images_with_one_name_get_different_ids(tmp_path):
    for site in ("north", "south"):
        (tmp_path / site).mkdir()
        create_image(site).save(tmp_path / site / "1.png")
    tables = [write_table(tmp_path / site, f"1.png,{PLANE_QUESTION},axial") for site in ("north", "south")]
    assert [row.image.id for row in load_split("train", *tables)] == ["1", "1-2"]


@pytest.mark.parametrize("slake_file", ["train.json", "validate.json"])
def test_pooling_copy_across_sets_carries_its_patient(tmp_path, slake_file):
    chest = write_chest_table(
        tmp_path / "chest",
        ("a.png", "train", 1, "PA", "mass"),
        ("b.png", "train", 1, "AP"),
        ("c.png", "train", 2, "PA"),
    )
    slake = write_slake(tmp_path / "slake", slake_file, (120, "X-Ray", "Lung", {"Is this a CT?": "No"}, {}))
    create_image("a.png", 512).save(chest / "images" / "a.png")
    create_image("a.png", 512).resize((400, 400)).save(slake / "imgs" / "xmlab120" / "source.jpg", quality=90)
    if slake_file == "validate.json":
        assert [record.image.id for record in load_split("train", slake, chest)] == ["c"]
    else:
        samples = load_samples("train", slake, chest)
        assert list(samples) == ["xmlab120", "b", "c"]
        assert (samples["xmlab120"].get_state("finding", "mass"), samples["xmlab120"].image.view) == (
            True,
            "PA",
        )
        assert group_cases(list(samples.values())) == [[0, 1], [2]]


def test_pooling_patient_in_validation_split_is_dropped(tmp_path):
    write_images(tmp_path, "a.png", "b.png", "c.png")
    lines = [
        f"{name}.png,{PLANE_QUESTION},axial,{cells}"
        for name, cells in zip("abc", ["val,p1", "train,p1", "train,p2"], strict=True)
    ]
    table = write_lines(tmp_path / "table.csv", "image,question,answer,split,patient_id", *lines)
    assert [row.image.id for row in load_split("train", table)] == ["c"]


def test_thumbnail_cache_follows_changed_file(tmp_path):
    write_images(tmp_path, "a.png", "b.png")
    datasets = open_datasets(
        [write_table(tmp_path, f"a.png,{PLANE_QUESTION},axial", f"b.png,{PLANE_QUESTION},axial")]
    )
    cache_file = tmp_path / "cache.npz"
    records = load_training_records(datasets, cache_file)
    modified_ns = cache_file.stat().st_mtime_ns
    assert (load_training_records(datasets, cache_file), cache_file.stat().st_mtime_ns) == (
        records,
        modified_ns,
    )
    create_image("a.png").save(tmp_path / "b.png", compress_level=0)
    assert load_training_records(datasets, cache_file) == records[:1]
