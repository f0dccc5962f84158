"""Unfinished work on disk, so that a stopped run goes on from its last save."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ttt_utils.files import atomic


def save_progress(result: Path, parts: Mapping[Any, Any]) -> None:
    """Networks, optimisers and plain values, beside the file that they will lead to."""
    with atomic(result.with_suffix(".resume")) as file:
        torch.save(
            {name: part.state_dict() if hasattr(part, "state_dict") else part for name, part in parts.items()}, file
        )


def resumed(result: Path, parts: Mapping[Any, Any]) -> dict[str, Any]:
    """Restores the networks and optimisers among `parts`, and returns the other values that were saved, if any."""
    file = result.with_suffix(".resume")
    saved = torch.load(file, weights_only=True) if file.exists() else {}
    for name in saved.keys() & parts.keys():
        if hasattr(parts[name], "load_state_dict"):
            parts[name].load_state_dict(saved.pop(name))
    return saved
