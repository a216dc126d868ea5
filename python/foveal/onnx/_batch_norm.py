"""Batch normalisation of a sparse layer's features, in an export."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


class RowsMayBeEmpty(torch.overrides.TorchFunctionMode):
    """torch's batch_norm asks whether its input is empty, which a trace cannot know of sites."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        options = kwargs or {}
        # It passes its input and statistics by position, and the rest by name.
        if function is not torch.nn.functional.batch_norm or options["training"]:
            return function(*args, **options)
        x, mean, variance = args
        affine, rest = (options["weight"], options["bias"]), (options["momentum"], options["eps"])
        normalize = torch.ops.aten._native_batch_norm_legit_no_training
        return normalize(x, *affine, mean, variance, *rest)[0]
