"""A long-tailed multiclass task, which serving reranks by the nearest cases."""

from radvqa.errors import InvalidInputError
from radvqa_training.models.bilateral_branch import ReversedSampler
from radvqa_training.tasks.multiclass import MulticlassTask


class RetrievalRankedTask(MulticlassTask):
    def create_reversed_sampler(self, sample_count: int) -> ReversedSampler:
        """Return the re-balancing branch's sampler over the first `sample_count` samples."""
        is_included = self.exact_indices < sample_count
        if not is_included.any():
            raise InvalidInputError(
                "too_few_images",
                f"The re-balancing branch needs images with exactly one label for '{self.definition.name}', "
                "and there are none. Set the network's `bilateral` to false.",
            )
        return ReversedSampler(self.exact_indices[is_included], self.exact_classes[is_included])
