"""`ttt.adapt` or PyPI's `torch-ttt`, on a torchvision model and a tensor: python own_module.py TASK HOME SIDE."""

import copy
import math
import sys
from functools import partial
from pathlib import Path

import stock_methods as stock
import torch
from safetensors.torch import load_file
from torch_ttt.engine.eata_engine import EataEngine
from torch_ttt.engine.tent_engine import TentEngine
from work import BATCH, LR, SIZE, report, rows_of

import ttt_utils as ttt


def ours(task: str, model: stock.Model, images: torch.Tensor) -> torch.Tensor:
    method = {"adapt-tent": ttt.Tent, "adapt-eata": ttt.Eata}[task](lr=LR, batch_size=BATCH)
    # The peer's EATA has no Fisher information, so ours gets the least that it accepts.
    return ttt.adapt(model, images, method, source=images[:2], protocol=ttt.AS_GIVEN)


def peer(task: str, model: stock.Model, images: torch.Tensor) -> torch.Tensor:
    online = {"lr": LR, "num_steps": 1, "copy_model": False}
    as_ours = {"e_margin": 0.4 * math.log(model.classifier.out_features), "d_margin": ttt.Eata.redundancy}
    engine = (TentEngine if task == "adapt-tent" else partial(EataEngine, **as_ours))(copy.deepcopy(model), online)
    engine.training, engine.optimizer = False, None  # `eval` would also turn off the batch's statistics
    return torch.cat([engine(batch)[0] for batch in images.split(BATCH)])


def main(task: str, home: Path, side: str) -> None:
    _, rows = rows_of(task, home)
    images = torch.cat([views[0] for views, *_ in stock.Photos(home / "data", rows, SIZE, 0).loader(BATCH)])
    weights = load_file(home / "resnet50.safetensors")
    model = stock.Model("resnet50", len(weights["classifier.bias"])).to(stock.DEVICE)
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    adapt = partial({"ours": ours, "peer": peer}[side], task, model)
    report(partial(adapt, images[:BATCH]), lambda: (adapt(images).argmax(1).cpu().numpy() == rows["y"]).mean())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
