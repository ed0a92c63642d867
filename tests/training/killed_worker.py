"""For torchrun: complete one run and save each process's weights, then be killed during another."""

import os
import signal
import sys
from pathlib import Path

from safetensors.torch import save_file

from radvqa_training.config.recipe import load_recipe
from radvqa_training.pipeline.fit import fit_networks
from radvqa_training.pipeline.run import Run
from radvqa_training.trainer import distributed, fitting
from radvqa_training.trainer.image_objective import ImageObjective

recipe_file, table, directory, *overrides = sys.argv[1:]
recipe = load_recipe(recipe_file, overrides)


class KillableObjective(ImageObjective):
    is_killed = False

    def compute_metrics(self, model, batch):
        KillableObjective.network = self.model
        if self.is_killed and batch.epoch == batch.epoch_count and not distributed.is_main_process():
            os.kill(os.getpid(), signal.SIGKILL)
        return super().compute_metrics(model, batch)


fitting.ImageObjective = KillableObjective
with distributed.join_process_group():
    fit_networks(Run(recipe, [Path(table)], Path(directory, "complete")))
    weights = dict(KillableObjective.network.named_parameters())
    save_file(weights, Path(directory, f"process-{distributed.get_rank()}.safetensors"))
    KillableObjective.is_killed = True
    fit_networks(Run(recipe, [Path(table)], Path(directory, "killed")))
