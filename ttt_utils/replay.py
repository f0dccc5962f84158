"""CUDA graphs for steps so small that launching their kernels takes longer than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_CALLS = 3


class Replayed:
    """Calls `function`; on a GPU, records it once and replays the recording.

    The function must draw no random numbers, read nothing back to the CPU, and update its state in place.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.calls = 0
        self.recording: tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor] | None = None

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return Replayed, (self.function,)

    def __call__(self, *inputs: Tensor) -> Tensor:
        self.calls += 1
        if not inputs[0].is_cuda or self.calls <= WARM_UP_CALLS:
            return self.function(*inputs)
        if self.recording is None:
            graph, slots = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(graph):
                self.recording = graph, slots, self.function(*slots)
        graph, slots, output = self.recording
        if [slot.shape for slot in slots] != [tensor.shape for tensor in inputs]:
            return self.function(*inputs)
        torch._foreach_copy_(slots, list(inputs))
        graph.replay()
        return output.clone()
