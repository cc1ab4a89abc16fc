"""Train a network to give each pixel a class: python segmentation.py FOLDER [EPOCHS]

FOLDER has images/ and masks/, with files of the same names. A mask holds class numbers, and 255
where a pixel has none. A tenth of the pairs are held out for the test.
"""

import sys

import numpy as np
import torch
from torch import nn

import feedmill as fm
import feedmill.torch
from feedmill import transforms as T

SIDE, BATCH, NO_CLASS = 64, 16, 255
folder, epochs = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 30
device = "cuda" if torch.cuda.is_available() else "cpu"

pairs = fm.open(folder, layout="pairs").map(T.rgb()).with_targets(masks="mask")
masks = pairs.select_columns("mask")
classes = 1 + max(int(np.max(r["mask"], where=r["mask"] != NO_CLASS, initial=0)) for r in masks)
train, test = pairs.split(0.1)
to_floats = T.normalize(0.5, 0.25, channels_first=True)
# The crop and the flip move each mask with its image. The jitter leaves it alone.
train = (
    train.map(T.random_resized_crop(SIDE, scale=(0.3, 1)))
    .map(T.random_flip())
    .map(T.color_jitter(0.3, 0.3, 0.3, 0.02))
    .map(to_floats)
)
test = test.map(T.resize(SIDE)).map(to_floats)

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU()),
    *(nn.Conv2d(16, 16, 3, padding=2, dilation=2), nn.ReLU()),
    nn.Conv2d(16, classes, 1),
).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

loader = feedmill.torch.Loader(train, BATCH, shuffle=True, device=device)
for epoch in range(epochs):
    for batch in loader:
        scores, wanted = model(batch["image"]), batch["mask"].long()
        loss = nn.functional.cross_entropy(scores, wanted, ignore_index=NO_CLASS)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

right = total = 0
with torch.no_grad():
    for batch in feedmill.torch.Loader(test, BATCH, device=device):
        right += (model(batch["image"]).argmax(dim=1) == batch["mask"]).sum().item()
        total += (batch["mask"] != NO_CLASS).sum().item()
print(f"test accuracy by pixel {right / total:.3f}")
