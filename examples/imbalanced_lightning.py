"""Train on imbalanced classes with Lightning: python imbalanced_lightning.py [--devices 2]

Of MNIST's digits 5 to 9, only one image in a hundred is kept. `balance` gives every digit equally
often all the same, and each repeat gets a new crop; compare with --no-balance. Stop the run at any
time and start it again: it goes on from checkpoints/last.ckpt.
"""

import argparse
import os

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torchmetrics.classification import MulticlassRecall

import feedmill as fm
import feedmill.torch
from feedmill import transforms as T

CHECKPOINT = "checkpoints/last.ckpt"


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
        self.recall = MulticlassRecall(10, average=None, ignore_index=-1)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.002)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.net(batch["image"]), batch["label"])

    def validation_step(self, batch):
        labels = batch["label"].where(batch["_valid"], -1)  # Not the rows that fill the last batch.
        self.recall.update(self.net(batch["image"]), labels)

    def on_validation_epoch_end(self):
        recall = self.recall.compute()
        self.recall.reset()
        self.print(
            f"recall of common digits {recall[:5].mean():.3f}, of rare {recall[5:].mean():.3f}"
        )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--balance", action=argparse.BooleanOptionalAction, default=True)
options = parser.parse_args()

digits = fm.load("mnist")
is_kept = (digits["label"] < 5) | (np.arange(len(digits)) % 100 == 0)
train = digits.select(is_kept).map(T.random_crop(28, padding=2)).map(T.normalize())
test = fm.load("mnist", "test").map(T.normalize())

# The loaders find their ranks later, once the Trainer has made the process group.
balance = "label" if options.balance else None
train_loader = feedmill.torch.Loader(train, 128, shuffle=True, balance=balance, steps=200)
test_loader = feedmill.torch.Loader(test, 512, remainder="pad")

torch.manual_seed(0)
saver = ModelCheckpoint("checkpoints", "last", every_n_train_steps=50, enable_version_counter=False)
trainer = lightning.Trainer(
    devices=options.devices,
    max_epochs=options.epochs,
    callbacks=[saver],
    num_sanity_val_steps=0,
    logger=False,
    enable_progress_bar=False,
)
resume_from = CHECKPOINT if os.path.exists(CHECKPOINT) else None
trainer.fit(Classifier(), train_loader, test_loader, ckpt_path=resume_from)
