import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from radvqa.errors import InvalidInputError
from radvqa_training.config.networks import OptimizerConfig
from radvqa_training.trainer.loop import Objective, train
from radvqa_training.trainer.optimizer import create_optimizer, create_scheduler


class SumRegression(Objective):
    def __init__(self, interrupted_epoch=None):
        torch.manual_seed(0)
        self.inputs = torch.randn(50, 3)
        self.model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 1))
        self.example_count, self.backbone_layers = 50, [self.model[0], self.model[1]]
        self.interrupted_epoch, self.batches = interrupted_epoch, []

    def compute_metrics(self, model, batch):
        if batch.epoch == self.interrupted_epoch:
            raise KeyboardInterrupt
        self.batches.append((batch.epoch, batch.indices.tolist()))
        inputs = self.inputs[batch.indices]
        return {"loss": (model(inputs)[:, 0] - inputs.sum(1)).square().mean()}

    def validate(self, model):
        return {"error": (model(self.inputs)[:, 0] - self.inputs.sum(1)).abs().mean().item()}


@pytest.mark.parametrize("optimiser", ["adamw", "sgd", "rmsprop"])
def test_train_after_interruption_resumes_to_identical_weights(optimiser, tmp_path):
    config = OptimizerConfig(
        epochs=6, batch_size=16, optimiser=optimiser, learning_rate=0.03, warm_up_epochs=1, ema_decay=0.5
    )
    uninterrupted, resumed = SumRegression(), SumRegression()
    train(uninterrupted, config, tmp_path / "uninterrupted", seed=1)
    with pytest.raises(KeyboardInterrupt):
        train(SumRegression(interrupted_epoch=4), config, tmp_path / "resumed", seed=1)
    train(resumed, config, tmp_path / "resumed", seed=1)

    assert resumed.batches[0][0] > 1
    torch.testing.assert_close(resumed.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0)
    assert (
        uninterrupted.validate(uninterrupted.model)["error"]
        < 0.4 * uninterrupted.validate(SumRegression().model)["error"]
    )


def test_train_each_epoch_reshuffles_all_examples_into_full_batches(tmp_path):
    objective = SumRegression()
    train(objective, OptimizerConfig(epochs=2, batch_size=16), tmp_path, seed=0)
    first, second = (
        [i for epoch, batch in objective.batches if epoch == number for i in batch] for number in (1, 2)
    )
    assert set(first) == set(second) == set(range(50))
    assert first != second
    assert {len(batch) for _, batch in objective.batches} == {16}


def test_train_metrics_are_written_to_tensorboard(tmp_path):
    objective = SumRegression()
    train(objective, OptimizerConfig(epochs=3), tmp_path, seed=0)
    curves = EventAccumulator(str(tmp_path)).Reload()
    assert [point.step for point in curves.Scalars("train/loss")] == [1, 2, 3]
    assert curves.Scalars("held_out/error")[-1].value == pytest.approx(
        objective.validate(objective.model)["error"]
    )


def test_train_with_diverging_loss_stops_with_advice(tmp_path):
    with pytest.raises(InvalidInputError, match="Lower `learning_rate`"):
        train(SumRegression(), OptimizerConfig(optimiser="sgd", learning_rate=1e6), tmp_path, seed=0)


def list_learning_rates(config, steps):
    optimizer = create_optimizer(config, nn.Linear(1, 1), [])
    scheduler, rates = create_scheduler(config, optimizer, steps_per_epoch=10), []
    for step in steps:
        scheduler.step_update(step)
        rates.append(optimizer.param_groups[0]["lr"])
    return rates


def test_step_curve_after_each_milestone_falls_tenfold():
    config = OptimizerConfig(epochs=350, curve="step", milestones=(150, 250, 300), learning_rate=1)
    assert list_learning_rates(config, (0, 1499, 1500, 2500, 3499)) == pytest.approx([1, 1, 0.1, 0.01, 0.001])


def test_cosine_curve_after_warmup_falls_to_zero():
    config = OptimizerConfig(epochs=11, warm_up_epochs=1, learning_rate=1)
    assert list_learning_rates(config, (1, 5, 10, 60, 109)) == pytest.approx([0.1, 0.5, 1, 0.5, 0], abs=1e-3)


def test_layer_decay_gives_lower_layers_lower_rates():
    objective = SumRegression()
    config = OptimizerConfig(learning_rate=1, trunk_rate=0.1, layer_decay=0.5)
    optimizer = create_optimizer(config, objective.model, objective.backbone_layers)
    rates = {parameter: group["lr"] for group in optimizer.param_groups for parameter in group["params"]}
    assert [rates[objective.model[layer].weight] for layer in (0, 1, 3)] == [0.05, 0.1, 1]


def test_train_with_ema_averages_out_step_noise(tmp_path):
    errors = []
    for decay in (0, 0.9):
        objective = SumRegression()
        config = OptimizerConfig(
            epochs=30, batch_size=4, learning_rate=0.2, curve="constant", ema_decay=decay
        )
        train(objective, config, tmp_path / str(decay), seed=0)
        errors.append(objective.validate(objective.model)["error"])
    assert errors[1] < errors[0]


def test_train_with_zero_trunk_rate_changes_only_the_head(tmp_path):
    objective, untrained = SumRegression(), SumRegression()
    train(objective, OptimizerConfig(epochs=1, trunk_rate=0), tmp_path, seed=0)
    assert torch.equal(objective.model[0].weight, untrained.model[0].weight)
    assert not torch.equal(objective.model[3].weight, untrained.model[3].weight)
