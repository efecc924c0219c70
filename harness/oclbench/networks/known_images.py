"""Images that carry their stored features to a frozen backbone.

A method still gets pixels, and may do anything with them. Joining or choosing whole images keeps their features.
Any other operation gives a plain tensor, which the backbone then computes on.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class _KnownImages(Tensor):
    features: Tensor
    version_seen: int

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            features = _carried(func, args, kwargs or {}) if args else None
            if features is None:
                return result
            return tuple(map(known, result, features)) if isinstance(result, tuple) else known(result, features)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()


def known(images: Tensor, features: Tensor) -> Tensor:
    """The images, carrying their stored `features`."""
    if images.is_inference():  # which has no version to watch
        return images
    marked = images.as_subclass(_KnownImages)
    marked.features, marked.version_seen = features, images._version
    return marked


def features_of(images: object) -> Tensor | None:
    """The features that images carry. None if they have none, were changed in place, or need a gradient."""
    if isinstance(images, _KnownImages) and images._version == images.version_seen and not images.requires_grad:
        return images.features
    return None


def _carried(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The same operation on the features, if it only moves whole images."""
    first, *rest = args
    if func is torch.cat and (rest or [kwargs.get("dim", 0)]) == [0] and "out" not in kwargs:
        parts = [features for each in first if (features := features_of(each)) is not None]
        return torch.cat(parts) if len(parts) == len(first) else None
    if (features := features_of(first)) is None:
        return None
    if func is Tensor.contiguous:
        return features
    if func is Tensor.__getitem__ and (isinstance(rest[0], slice) or getattr(rest[0], "ndim", 0) == 1):
        return features[rest[0]]
    if func is Tensor.split and (rest[1:] or [kwargs.get("dim", 0)]) == [0]:
        return features.split(*rest, **kwargs)
    return None
