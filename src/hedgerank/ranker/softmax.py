"""The loss by which a model of events learns: a softmax over each list's sampled candidates."""

import torch
from torch import Tensor

from hedgerank.core.batches import LIST_SIZE

_ANCHOR = 0.05
_LARGEST = 30  # a link counts as at most this far from 0, so that its exponential is finite


def softmax_gradient(
    links: Tensor, labels: Tensor, observed: Tensor, weight: Tensor, log_size: Tensor
) -> Tensor:
    """The gradient in [n, tasks] `links` of the lists' summed loss, over n.

    Each positive competes with its list's negatives, and a list's loss is the mean over its
    positives. Adding `log_size` to a link makes up for how seldom its row is drawn. A softmax
    leaves the level of a list free, so _ANCHOR × (log Σ exp)² / 2 is added, which keeps the
    exponentials of all of a request's candidates summing to about 1.

    Args:
        links: Of whole lists, one after another.
        labels: [n, tasks]: 1 for a positive, else 0.
        observed: [n, tasks]: 1 for a row that takes part in its list's softmax, else 0.
        weight: [n]
        log_size: [n]: the log of the number of candidates that a row stands for.
    """
    shape = -1, LIST_SIZE, links.shape[1]
    odds = (
        links.clamp(-_LARGEST, _LARGEST).add_(log_size[:, None]).exp_().mul_(observed).view(shape)
    )
    labels = labels.view(shape)
    positives = odds * labels
    negatives = odds - positives
    against = negatives.sum(1, keepdim=True)
    count = labels.sum(1, keepdim=True).clamp_(min=1)
    share = labels / (positives + against).clamp_(min=1e-30).mul_(count)
    gradient = negatives.mul_(share.sum(1, keepdim=True)).addcmul_(share, against, value=-1)
    total = odds.sum(1, keepdim=True).clamp_(min=1e-30)
    gradient.addcmul_(odds / total, torch.log(total), value=_ANCHOR)
    return gradient.view_as(links).mul_(weight[:, None] / len(weight))
