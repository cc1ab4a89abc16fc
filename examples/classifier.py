"""Train a classifier on photos with a full modern recipe: python classifier.py FOLDER [EPOCHS]

FOLDER has a folder of photos for each class. A tenth of them are held out for the test.
"""

import sys

import torch
from torch import nn

import feedmill as fm
import feedmill.torch
from feedmill import transforms as T

SIDE, BATCH = 64, 32
folder, epochs = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 30
device = "cuda" if torch.cuda.is_available() else "cpu"

photos = fm.open(folder).map(T.rgb())
classes = int(photos["label"].max()) + 1
train, test = photos.split(0.1, stratify="label")
to_floats = T.normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], channels_first=True)
train = (
    train.map(T.random_resized_crop(SIDE))
    .map(T.random_flip())
    .map(T.rand_augment())
    .map(to_floats)
    .map(T.random_erasing())
    .map(T.mixup(0.2, classes))
)
test = test.map(T.resize(SIDE * 8 // 7, fit="shorter")).map(T.center_crop(SIDE)).map(to_floats)


def stage(before, after):
    return nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.GroupNorm(1, after), nn.ReLU())


torch.manual_seed(0)
stages = stage(3, 16), stage(16, 32), stage(32, 64)
model = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))
optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=0.003)

loader = feedmill.torch.Loader(train, BATCH, shuffle=True, device=device)
for epoch in range(epochs):
    for batch in loader:
        # After mixup a label is a vector of shares, which cross_entropy takes as it is.
        loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

with torch.no_grad():
    batches = feedmill.torch.Loader(test, BATCH, device=device)
    right = sum((model(b["image"]).argmax(dim=1) == b["label"]).sum().item() for b in batches)
print(f"test accuracy {right / len(test):.3f}")
