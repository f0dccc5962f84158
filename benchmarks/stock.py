"""The peer: torchvision's model in float32 with default settings, on photos that are already tensors."""

import sys

import torch
import torchvision
from timing import BATCH, CLASSES, LR, ON_GPU, PHOTOS, SIZE, per_second


def photos_per_second(task: str) -> float:
    device = "cuda" if ON_GPU else "cpu"
    model = torchvision.models.resnet50(num_classes=CLASSES).to(device).train(task == "training")
    images = torch.randn(PHOTOS[task], 3, SIZE, SIZE, device=device)
    labels = torch.randint(CLASSES, (PHOTOS[task],), device=device)
    optimiser = torch.optim.SGD(model.parameters(), LR, momentum=0.9, weight_decay=1e-4)

    @torch.no_grad()
    def inference() -> None:
        for batch in images.split(BATCH):
            model(batch)

    def training() -> None:
        for batch, targets in zip(images.split(BATCH), labels.split(BATCH), strict=True):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), targets).backward()
            optimiser.step()

    return per_second(training if task == "training" else inference, len(images))


if __name__ == "__main__":
    print(photos_per_second(sys.argv[1]))
