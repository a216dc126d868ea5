"""Hugging Face's models that have deformable attention, with seeded random weights."""

import os
from typing import Any

import torch
from torch import Tensor

# Read when transformers is imported.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import transformers


def _predictions(found: Any) -> dict[str, Tensor]:
    names = ("logits", "pred_boxes", "class_queries_logits", "masks_queries_logits")
    return {name: found[name] for name in names if name in found}


class Predictor(torch.nn.Module):  # type: ignore[misc]
    """A model with plain outputs, for the exporters."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(_predictions(self.model(pixels)).values())


class DetectionTransformer:
    """A model on one image of noise, with made-up objects to learn."""

    def __init__(self, name: str, size: tuple[int, int], config: Any) -> None:
        torch.manual_seed(0)
        self.model = getattr(transformers, name)(config)
        self.pixels = torch.randn(1, 3, *size)
        classes = torch.arange(3) % 2
        self.labels: dict[str, Any]
        if "Segmentation" in name:
            masks = (torch.rand(3, *size) < 0.3).float()
            self.labels = {"class_labels": [classes], "mask_labels": [masks]}
        else:
            boxes = 0.2 + 0.4 * torch.rand(3, 4)
            self.labels = {"labels": [{"class_labels": classes, "boxes": boxes}]}

    def calibrate(self) -> None:
        """Takes the norms' statistics from the image, which keeps activations near 1."""

        def measure(norm: Any, inputs: tuple[Tensor]) -> None:
            norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3))

        # The frozen norms are no subclass of torch's.
        norms = [each for each in self.model.modules() if hasattr(each, "running_var")]
        hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
        self.infer()
        for hook in hooks:
            hook.remove()

    def randomize(self) -> None:
        """Offsets and box heads start at zero, and some layers so small that the image is lost."""
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")

    def infer(self) -> dict[str, Tensor]:
        """The classes' logits, and the boxes or the masks."""
        with torch.no_grad():
            found = self.model.eval()(self.pixels)
        return _predictions(found)

    def train_step(self) -> dict[str, Tensor]:
        """The loss. The gradients are left in the model."""
        torch.manual_seed(0)  # For dropout.
        self.model.train().zero_grad()
        loss = self.model(self.pixels, **self.labels).loss
        loss.backward()
        return {"loss": loss.detach()}


def deformable_detr(
    size: tuple[int, int], backbone: Any = None, **options: Any
) -> DetectionTransformer:
    """The default backbone is timm's ResNet-50. This takes transformers' own."""
    resnet = transformers.ResNetConfig(out_indices=[2, 3, 4], **(backbone or {}))
    config = transformers.DeformableDetrConfig(backbone_config=resnet, **options)
    return DetectionTransformer("DeformableDetrForObjectDetection", size, config)


def mask2former(size: tuple[int, int], **options: Any) -> DetectionTransformer:
    config = transformers.Mask2FormerConfig(**options)
    return DetectionTransformer("Mask2FormerForUniversalSegmentation", size, config)


def rt_detr(size: tuple[int, int], **options: Any) -> DetectionTransformer:
    config = transformers.RTDetrConfig(**options)
    return DetectionTransformer("RTDetrForObjectDetection", size, config)


def rt_detr_v2(size: tuple[int, int], **options: Any) -> DetectionTransformer:
    config = transformers.RTDetrV2Config(**options)
    return DetectionTransformer("RTDetrV2ForObjectDetection", size, config)


def d_fine(size: tuple[int, int], **options: Any) -> DetectionTransformer:
    config = transformers.DFineConfig(**options)
    return DetectionTransformer("DFineForObjectDetection", size, config)
