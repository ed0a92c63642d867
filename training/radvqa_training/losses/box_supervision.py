"""Supervision of a label's patch logits by its bounding boxes."""

import torch
from torch import Tensor
from torch.nn import functional


def rasterize_boxes(boxes: Tensor, transforms: Tensor, grid_shape: tuple[int, int]) -> Tensor:
    """Return whether each patch of an augmented image overlaps each box: [batch, boxes, rows, columns].

    Args:
        boxes: [batch, boxes, 4]: center x, center y, half width and half height, where the source image
            spans -1 to 1.
        transforms: [batch, 2, 3], from the augmented image's coordinates to the source's.
        grid_shape: The rows and columns of patches.
    """
    with torch.autocast(boxes.device.type, enabled=False):
        centers = functional.affine_grid(transforms, [len(boxes), 1, *grid_shape], align_corners=False)
    half_patch = transforms[:, :, :2].norm(dim=2) / grid_shape[0]
    distances = (centers[:, None] - boxes[:, :, None, None, :2]).abs()
    reach = boxes[:, :, 2:] + half_patch[:, None]
    return torch.all(distances <= reach[:, :, None, None], dim=-1)


def compute_box_loss(patch_logits: Tensor, box_masks: Tensor) -> Tensor:
    """Return, for each example, minus the log of the softmax mass inside the boxes, summed over labels.

    It does not ask for low logits outside a box, since boxes are not exhaustive. Both tensors are
    [batch, labels, rows, columns]. A label adds nothing if its boxes hold no patch with a finite logit.
    """
    masks = (box_masks & patch_logits.isfinite()).flatten(2)
    masks = masks | ~masks.any(-1, keepdim=True)
    log_probabilities = patch_logits.flatten(2).log_softmax(-1)
    return -torch.where(masks, log_probabilities, -torch.inf).logsumexp(-1).sum(1)
