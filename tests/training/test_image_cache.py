from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from radvqa.errors import InvalidInputError
from radvqa.imaging import decode_image
from radvqa.imaging.preprocessing import Preprocessing
from radvqa_training.config.networks import NetworkSettings
from radvqa_training.models.image_network import ImageNetwork
from radvqa_training.trainer.fitting import fit_network
from radvqa_training.trainer.image_cache import ImageCache
from radvqa_training.trainer.prediction import predict
from radvqa_training.trainer.row_cache import CHUNK_SIZE, load_rows
from support.training import DIAGNOSES, PLANES, create_sample, define_task, draw_image

PREPROCESSING = Preprocessing(size=64)
TASKS = [define_task("abnormality", DIAGNOSES[:3], "retrieval_ranked"), define_task("plane", PLANES)]
FROZEN = {
    "backbone": "vit_tiny_patch16_224",
    "topics": [task.name for task in TASKS],
    "pretrained": False,
    "bilateral": True,
    "frozen": True,
    "depth": 3,
    "pooled_stages": [1],
    "branch_pooling": 2,
    "standardise": True,
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    labels = [(DIAGNOSES[number % 3], PLANES[number % 2]) for number in range(12)]
    return [
        create_sample(
            directory / f"{seed}.png", draw_image(diagnosis, plane, seed), abnormality=diagnosis, plane=plane
        )
        for seed, (diagnosis, plane) in enumerate(labels)
    ]


@pytest.fixture(scope="module")
def cache(samples):
    return ImageCache(samples, PREPROCESSING)


def create_network(seed=0, **changes):
    torch.manual_seed(seed)
    return ImageNetwork(NetworkSettings(**FROZEN | changes), PREPROCESSING.size, TASKS).eval()


def test_load_rows_from_several_threads_computes_each_row_once(tmp_path):
    computed = []

    def load_squares(rows):
        def compute(missing):
            computed.extend(missing)
            return missing**2

        return load_rows(tmp_path / "squares.npy", 10, np.array(rows), compute, "")[:].tolist()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(load_squares, [[3, 1, 3], [1, 9], [9, 3]])) == [[9, 1, 9], [1, 81], [81, 9]]
    assert sorted(computed) == [1, 3, 9]


def test_load_rows_after_interruption_keeps_finished_chunks(tmp_path):
    rows = np.arange(CHUNK_SIZE + 10)

    def compute_and_stop(missing):
        yield from missing[:-1]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_rows(tmp_path / "rows.npy", len(rows), rows, compute_and_stop, "")
    values = load_rows(tmp_path / "rows.npy", len(rows), rows, np.negative, "")[:]
    assert values.tolist() == [*rows[:CHUNK_SIZE], *-rows[CHUNK_SIZE:]]


def test_load_pixels_gives_served_pixels_and_decodes_once(tmp_path):
    preprocessing = Preprocessing(size=32, resize="center_crop")
    samples = [create_sample(tmp_path / "image.jpg", draw_image(None, "axial", 0))]
    expected = decode_image(samples[0].image.read_bytes(), [preprocessing]).get_rgb_pixels(preprocessing)
    ImageCache(samples, preprocessing, tmp_path / "cache").load_pixels(samples, preprocessing)
    (tmp_path / "image.jpg").unlink()
    pixels = ImageCache(samples, preprocessing, tmp_path / "cache").load_pixels(samples, preprocessing)
    assert np.array_equal(pixels[:], [expected])


def test_load_pixels_with_unreadable_images_lists_them_all(tmp_path):
    samples = [create_sample(tmp_path / f"{name}.png") for name in "ab"]
    for sample in samples:
        sample.image.path.write_bytes(b"not an image")
    with pytest.raises(InvalidInputError, match=r"2 of the images.*\n  a: .*\n  b: "):
        ImageCache(samples, PREPROCESSING).load_pixels(samples, PREPROCESSING)


@pytest.mark.parametrize("changes", [{}, {"seed": 1}, {"pooled_stages": [2]}, {"branch_pooling": 1}])
def test_cached_encodings_of_each_backbone_give_its_own_outputs(cache, samples, changes):
    network = create_network(**changes)
    direct = predict(network, cache.load_pixels(samples, PREPROCESSING))
    encoded = predict(network, cache.load_inputs(samples, network))
    assert (encoded.features - direct.features).norm() < 0.02 * direct.features.norm()
    torch.testing.assert_close(encoded.logits, direct.logits, atol=0.05, rtol=0)


def test_frozen_network_trains_only_branches_and_heads(cache, samples, tmp_path):
    settings = NetworkSettings(**FROZEN, schedule={"epochs": 3, "batch_size": 8})
    initial = dict(create_network().named_parameters())

    network = fit_network(settings, cache, TASKS, samples, tmp_path, seed=0)

    changed = [
        name for name, value in network.named_parameters() if not torch.equal(value.cpu(), initial[name])
    ]
    prefixes = ("backbone.blocks.2.", "rebalancing_block.", "heads.")
    assert all(name.startswith(prefixes) for name in changed)
    assert all(any(name.startswith(prefix) for name in changed) for prefix in prefixes)


def test_frozen_network_with_augmentation_is_refused():
    with pytest.raises(ValidationError, match="takes no augmentation"):
        NetworkSettings(**FROZEN, augmentation={"flip": True})
