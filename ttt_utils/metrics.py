"""Scores as `wilds` defines them: macro-F1 averages over the classes present in the true labels."""

import numpy as np


def class_counts(labels: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """(groups, 3, classes): how many photos are right, true and predicted. Counts add up; scores do not."""
    groups = np.zeros(len(labels), dtype=int) if groups is None else groups
    counts = np.zeros((groups.max() + 1, 3, max(labels.max(), predictions.max()) + 1))
    np.add.at(counts, (groups, 0, labels), labels == predictions)
    np.add.at(counts, (groups, 1, labels), 1)
    np.add.at(counts, (groups, 2, predictions), 1)
    return counts


def scores_of_counts(counts: np.ndarray) -> dict[str, np.ndarray]:
    right, true, predicted = np.moveaxis(counts, -2, 0)
    f1 = 2 * right / np.maximum(true + predicted, 1)
    return {"accuracy": right.sum(-1) / true.sum(-1), "macro_f1": f1.sum(-1) / (true > 0).sum(-1)}


def scores(labels: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    return {name: float(value[0]) for name, value in scores_of_counts(class_counts(labels, predictions)).items()}
