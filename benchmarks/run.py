"""ResNet-50 at 224 px, ours against stock PyTorch: alternating rounds, each side in its own process."""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

import pandas as pd

from ttt_utils.device import hardware

HERE = Path(__file__).parent
GFLOP_PER_PHOTO = {"inference": 8.2, "training": 3 * 8.2}


def measure(script: str, *arguments: str) -> float:
    return float(subprocess.check_output([sys.executable, HERE / script, *arguments], text=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=HERE / "results.csv")
    options = parser.parse_args()
    peak, rows = measure("ours.py", "peak"), []
    for task, gflop in GFLOP_PER_PHOTO.items():
        rounds = [(measure("ours.py", task), measure("stock.py", task)) for _ in range(options.rounds)]
        ours, stock = map(statistics.median, zip(*rounds, strict=True))
        ratios = [one / other for one, other in rounds]
        rows.append(
            {"task": task, "ours_per_s": ours, "peer_per_s": stock, "ratio": ours / stock}
            | {"share_of_limit": ours * gflop / peak, "lowest_ratio": min(ratios), "highest_ratio": max(ratios)}
            | {"hardware": hardware()}
        )
    results = pd.DataFrame(rows).round(2)
    results.to_csv(options.out, index=False)
    print(results.to_string(index=False))


if __name__ == "__main__":
    main()
