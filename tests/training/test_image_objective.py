import numpy as np
import pytest
import torch
from PIL import Image

from radvqa.errors import InvalidInputError
from radvqa.imaging.preprocessing import Preprocessing
from radvqa_training.config.networks import NetworkSettings
from radvqa_training.data.records import Blend, Box
from radvqa_training.models.image_network import ImageNetwork, NetworkOutput
from radvqa_training.tasks import create_task
from radvqa_training.trainer.batch_loader import BatchLoader
from radvqa_training.trainer.image_cache import ImageCache
from radvqa_training.trainer.image_objective import ImageObjective
from radvqa_training.trainer.loop import Batch
from support.training import create_sample, define_task

DIAGNOSIS = define_task("abnormality", ("cyst", "fracture", "mass"), "retrieval_ranked")
PLANE = define_task("plane", ("axial", "coronal", "sagittal"))
FINDING = define_task("finding", ("edema", "effusion", "nodule"), "multilabel")
LOGITS = torch.tensor([0.2, 0.3, 0.5]).log()
PREPROCESSING = Preprocessing(size=32)
RAMP = Image.fromarray(np.tile(np.arange(0, 240, 3, dtype=np.uint8), (40, 1)))
NO_CROP = {"min_area": 1, "max_ratio": 1}
BLEND = Blend("mass", 0.25)


@pytest.fixture(scope="module")
def image_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("ramp") / "ramp.png"
    RAMP.save(path)
    return path


@pytest.fixture(scope="module")
def cache(image_path):
    return ImageCache([create_sample(image_path), create_sample(image_path, blend=BLEND)], PREPROCESSING)


def create_network(tasks, **settings):
    topics = [task.name for task in tasks]
    return ImageNetwork(
        NetworkSettings(backbone="test_resnet", pretrained=False, topics=topics, **settings), 32, tasks
    )


@pytest.fixture
def compute_loss(cache, image_path):
    def compute(tasks, annotations, epoch=1, teacher=None, **settings):
        """Return the first sample's loss under a model that outputs `LOGITS` and uniform patch logits."""
        samples = [create_sample(image_path, **annotation) for annotation in annotations]
        network = create_network(tasks, **settings)

        def predict_constant(images, *_, **__):
            patch_logits = dict.fromkeys(network.tasks, torch.zeros(len(images), 3, 4, 4))
            return NetworkOutput(
                dict.fromkeys(network.tasks, LOGITS.expand(len(images), 3)), images, [], patch_logits
            )

        indices = torch.tensor([0, 0])
        objective = ImageObjective(network, cache, samples, teacher=teacher)
        return objective.compute_metrics(predict_constant, Batch(indices, indices, epoch, 2))["loss"].item()

    return compute


@pytest.fixture
def load_augmented(cache, image_path):
    def load(diagnosis="cyst", image_cache=cache, task=DIAGNOSIS, **augmentation):
        samples, indices = (
            [create_sample(image_path, abnormality=diagnosis)],
            torch.zeros(200, dtype=torch.long),
        )
        loader = BatchLoader(image_cache, samples, create_network([task], augmentation=augmentation))
        return loader.load_batch(indices, indices)[0]

    return load


def measure_crop_widths(images):
    return (images[:, 0, 16, -2] - images[:, 0, 16, 1]) / (240 * 29 / 32)


def test_loss_ignores_unknown_task_and_applies_task_weight(compute_loss):
    annotations = [{"plane": {"axial", "coronal"}}, {"abnormality": "cyst"}]
    loss = compute_loss([DIAGNOSIS, PLANE], annotations, loss={"weights": {"plane": 3}})
    assert loss == pytest.approx(-3 * np.log(0.5))


def test_loss_of_blend_weighs_both_diagnoses(compute_loss):
    loss = compute_loss([DIAGNOSIS], [{"abnormality": "cyst", "blend": BLEND}])
    assert loss == pytest.approx(-0.75 * np.log(0.2) - 0.25 * np.log(0.5))


def test_bilateral_loss_splits_only_ranked_task_between_branches(compute_loss):
    # The reversed sampler can only draw the sample whose diagnosis is exact.
    annotations = [{"abnormality": {"cyst", "mass"}, "plane": "axial"}, {"abnormality": "fracture"}]
    loss = compute_loss([DIAGNOSIS, PLANE], annotations, epoch=2, bilateral=True)
    assert loss == pytest.approx(-0.75 * np.log(0.7) - 0.25 * np.log(0.3) - np.log(0.2))


def test_bilateral_network_without_exact_label_is_refused(compute_loss):
    with pytest.raises(InvalidInputError, match="exactly one label"):
        compute_loss([DIAGNOSIS], [{"abnormality": {"cyst", "mass"}}], bilateral=True)


def test_multilabel_loss_masks_unknown_labels(compute_loss):
    loss = compute_loss([FINDING], [{"states": {"finding": {"edema": True, "nodule": False}}}])
    assert loss == pytest.approx(-np.log(0.2 / 1.2) - np.log(1 / 1.5))


def test_box_loss_is_log_of_patch_fraction_inside_box(compute_loss):
    annotation = {
        "states": {"finding": {"edema": True}},
        "boxes": {"finding": {"edema": (Box(0.05, 0.05, 0.1, 0.4),)}},
    }
    loss = compute_loss(
        [FINDING], [annotation], patch_pooling="attention", loss={"boxes": 2}, augmentation=NO_CROP
    )
    assert loss == pytest.approx(-np.log(0.2 / 1.2) - 2 * np.log(2 / 16))


def test_distillation_adds_cross_entropy_with_teacher(compute_loss):
    uniform_teacher = create_network([PLANE], patch_pooling="attention").eval()
    loss = compute_loss([PLANE], [{"plane": "axial"}], teacher=uniform_teacher, loss={"distillation": 0.5})
    assert loss == pytest.approx(-np.log(0.2) - 0.5 * LOGITS.mean().item())


def test_balancing_weights_give_each_class_the_same_total():
    samples = [create_sample(normality=label) for label in ["normal", *["abnormal"] * 9]]
    weights = create_task(define_task("normality", ("abnormal", "normal")), samples).balancing_weights
    assert [weights[0], weights[1:].sum()] == pytest.approx([5, 5])


def test_batch_without_augmentation_equals_served_pixels(load_augmented):
    served = torch.tensor(PREPROCESSING.resize_image(RAMP)[..., 0])
    assert (load_augmented(**NO_CROP) - served).abs().max() < 2


@pytest.mark.parametrize(
    ("diagnosis", "mirroring", "fraction"),
    [
        ("cyst", "invariant", 0.5),
        ("left renal cyst", "invariant", 0),
        ("Situs inversus", "invariant", 0),
        ("cyst", "forbidden", 0),
    ],
)
def test_flip_skips_sided_labels_and_tasks_that_forbid_it(load_augmented, diagnosis, mirroring, fraction):
    images = load_augmented(diagnosis, task=define_task("abnormality", "ab", mirroring=mirroring), flip=True)
    assert (measure_crop_widths(images) < 0).float().mean() == pytest.approx(fraction, rel=0.2)


def test_crops_stay_inside_image_and_vary_in_size(load_augmented):
    widths = measure_crop_widths(load_augmented(min_area=0.25, max_ratio=1))
    assert (widths.min(), widths.max()) == pytest.approx((0.5, 1), abs=0.03)


def test_crops_for_center_crop_keep_aspect_ratio(load_augmented, image_path):
    cache = ImageCache([create_sample(image_path)], Preprocessing(size=32, resize="center_crop"))
    widths = measure_crop_widths(load_augmented(image_cache=cache, **NO_CROP))
    assert widths.tolist() == pytest.approx([0.5] * 200, abs=0.02)


@pytest.mark.parametrize(
    "setting",
    [
        {"brightness": 0.5},
        {"contrast": 0.5},
        {"gamma": 0.5},
        {"degrees": 20},
        {"noise": 0.1},
        {"max_area": 1.5},
        {"sharpness": 1},
    ],
    ids=str,
)
def test_each_augmentation_varies_image_within_range(load_augmented, setting):
    images = load_augmented(**NO_CROP, **setting)
    assert images.std(0).max() > 1
    assert images.min() >= 0 and images.max() <= 255


@pytest.mark.parametrize(("epoch", "expected_fraction"), [(1, 0.5), (2, 0.5), (3, 1.0)])
def test_unmasked_epochs_are_the_last_and_keep_every_patch(cache, image_path, epoch, expected_fraction):
    settings = NetworkSettings(
        backbone="test_vit",
        pretrained=False,
        topics=["plane"],
        patch_pooling="log_sum_exp",
        patch_dropout=0.5,
        unmasked_epochs=1,
    )
    network, outputs = ImageNetwork(settings, 32, [PLANE]).train(), []
    network.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    indices = torch.tensor([0, 0])

    objective = ImageObjective(network, cache, [create_sample(image_path, plane="axial")])
    objective.compute_metrics(network, Batch(indices, indices, epoch, 3))

    assert outputs[0].patch_logits["plane"].isfinite().float().mean() == expected_fraction
