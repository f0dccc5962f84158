"""J (region overlap) and F (boundary agreement), as the DAVIS benchmark defines them."""

import math

import numpy as np
from scipy.spatial import KDTree


def region_score(truth: np.ndarray, predicted: np.ndarray) -> float:
    union = np.count_nonzero(truth | predicted)
    return np.count_nonzero(truth & predicted) / union if union else 1.0


def boundary_score(truth: np.ndarray, predicted: np.ndarray) -> float:
    true_edge, predicted_edge = _boundary(truth), _boundary(predicted)
    if not (len(true_edge) and len(predicted_edge)):
        return float(len(true_edge) == len(predicted_edge))
    reach = math.ceil(0.008 * math.hypot(*truth.shape)) + 1e-6
    precision, recall = (
        float(np.isfinite(KDTree(other).query(edge, distance_upper_bound=reach)[0]).mean())
        for edge, other in ((predicted_edge, true_edge), (true_edge, predicted_edge))
    )
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _boundary(mask: np.ndarray) -> np.ndarray:
    """The pixels that differ from their right, lower or lower-right neighbour."""
    padded = np.pad(mask, ((0, 1), (0, 1)), "edge")
    return np.argwhere((mask != padded[:-1, 1:]) | (mask != padded[1:, :-1]) | (mask != padded[1:, 1:]))
