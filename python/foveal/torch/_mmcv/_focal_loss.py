"""Focal loss, -a (1 - p)^gamma log p, where p is the probability given to the right answer."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from foveal.torch._mmcv._registry import extension


def _weighted(rows: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """mmcv passes an empty `weight` for none."""
    return rows * weight.index_select(0, target)[:, None] if weight.numel() else rows


def _signed(input: Tensor, target: Tensor, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """Whether each class is the target, the logit of the right answer, and its factor a."""
    is_target = target[:, None] == torch.arange(input.shape[1], device="cpu")
    factors = torch.where(is_target, *input.new_tensor([alpha, 1 - alpha]))
    return is_target, input.where(is_target, -input), factors


@extension
def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    _, logits, factors = _signed(input, target, alpha)
    losses = (-logits).sigmoid_().pow_(gamma).mul_(logsigmoid(logits)).neg_()
    torch.mul(losses, _weighted(factors, target, weight), out=output)


@extension
def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    is_target, logits, factors = _signed(input, target, alpha)
    wrong = (-logits).sigmoid_()
    slopes = logsigmoid(logits).mul_(logits.sigmoid()).mul_(gamma).sub_(wrong).mul_(wrong**gamma)
    torch.mul(slopes.where(is_target, -slopes), _weighted(factors, target, weight), out=grad_input)


def _of_targets(
    softmax: Tensor, target: Tensor, weight: Tensor, alpha: float
) -> tuple[Tensor, Tensor]:
    """[N, 1] each: p, and the factor a, which is 0 for a negative target."""
    labels = target.clamp(min=0)
    factors = (target >= 0).to(softmax.dtype)[:, None] * alpha
    right = softmax.gather(1, labels[:, None]).clamp_(min=torch.finfo(softmax.dtype).tiny)
    return right, _weighted(factors, labels, weight)


@extension
def softmax_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """`input` holds probabilities, here and in the backward pass."""
    right, factors = _of_targets(input, target, weight, alpha)
    output[:, None] = -factors * (1 - right) ** gamma * right.log()


@extension
def softmax_focal_loss_backward(
    input: Tensor,
    target: Tensor,
    weight: Tensor,
    buff: Tensor,
    grad_input: Tensor,
    gamma: float,
    alpha: float,
) -> None:
    right, factors = _of_targets(input, target, weight, alpha)
    wrong = 1 - right
    ratio = (right.log() / wrong).where(wrong > 0, -1)  # Its limit.
    slopes = factors * wrong**gamma * (gamma * right * ratio - 1)
    torch.mul(input, -slopes, out=grad_input).scatter_(
        1, target.clamp(min=0)[:, None], slopes * wrong
    )
