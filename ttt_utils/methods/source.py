"""No adaptation: the baseline that every other method is paired with."""

from dataclasses import dataclass

from torch import Tensor

from ttt_utils.data.photos import Photos
from ttt_utils.methods.base import Method, State


@dataclass(frozen=True)
class Source(Method):
    name = "source"
    shares_pass = True
    episodic = True

    def predict(self, state: State, photos: Photos) -> Tensor:
        return state.shared.of(photos).logits.softmax(1)
