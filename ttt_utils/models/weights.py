"""Loading weights made elsewhere: compare, rename, and load all of them or none."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ttt_utils.errors import StudyError

# What DataParallel, WILDS and the TTT++ authors wrap an encoder in, and the latter's name for a skip path.
_RENAMES = [
    (r"^model\.0\.", ""),
    (r"^model\.1\.", "fc."),
    (r"^((module|model|encoder|ext|featurizer)\.)+", ""),
    (r"\.shortcut\.", ".downsample."),
]
_HEADS = re.compile(r"(fc|head|classifier)\.|(mean|std)$")


def read_weights(path: Path) -> dict[str, Tensor]:
    """Tensors only: a file is never allowed to run code."""
    try:
        content = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except FileNotFoundError:
        raise StudyError(f"There are no weights at {path}. Name a .safetensors or .pth file.") from None
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError):
        raise StudyError(f"{path} is damaged or holds more than tensors. Save a plain state dict again.") from None
    for wrapper in ("model", "state_dict", "model_state_dict", "algorithm"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise StudyError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), ...).")
    return content


def remap(weights: Mapping[str, Tensor], encoder: nn.Module) -> dict[str, Tensor]:
    """The encoder's part of `weights`, under timm's names."""
    wanted = encoder.state_dict().keys()
    renamed = {}
    for key, tensor in weights.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if key in wanted or not _HEADS.match(key):
            renamed[key] = tensor
    return renamed


def mismatches(module: nn.Module, weights: Mapping[str, Tensor]) -> pd.DataFrame:
    """One row for each key that is missing, unexpected or of another shape."""
    wanted, given = (
        # Older files lack these counters, and no prediction depends on them.
        {key: tuple(tensor.shape) for key, tensor in side.items() if not key.endswith("num_batches_tracked")}
        for side in (module.state_dict(), weights)
    )
    rows = [
        (key, "missing" if key not in given else "unexpected" if key not in wanted else "wrong shape")
        + (str(wanted.get(key, "")), str(given.get(key, "")))
        for key in wanted | given
        if wanted.get(key) != given.get(key)
    ]
    return pd.DataFrame(rows, columns=["key", "problem", "model", "checkpoint"])


def load_exactly(module: nn.Module, weights: Mapping[str, Tensor], origin: object) -> None:
    """Checks before it copies: `load_state_dict` alone copies what fits and only then complains."""
    if len(problems := mismatches(module, weights)):
        counts = ", ".join(f"{count} {problem}" for problem, count in problems["problem"].value_counts().items())
        first = problems.iloc[0]
        shapes = f" is {first['checkpoint']}, not {first['model']}" if first["problem"] == "wrong shape" else ""
        raise StudyError(
            f"{origin} does not fit this model (keys: {counts}; first, {first['key']}{shapes}), so nothing was "
            "loaded. Set `backbone` and `stem` to those it was trained with."
        )
    module.load_state_dict(weights, strict=False)
