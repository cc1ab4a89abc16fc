"""One rank under Accelerate. Usage: FOLDER. It prints what it saw, as JSON."""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from manual import run_page

import feedmill as fm
import feedmill.torch
from feedmill.errors import FeedmillWarning

FOLDER = Path(sys.argv[1])
os.environ["ACCELERATE_USE_CPU"] = "true"  # As `accelerate launch --cpu` sets it.
warnings.simplefilter("error", FeedmillWarning)

ROWS = np.arange(35)  # Five steps, of which the last has three rows.
DATA = fm.from_arrays(
    row=ROWS, label=ROWS // 30, name=[f"n{n}" for n in ROWS], ids=[[n] * (n % 3) for n in ROWS]
).map_rows(lambda row, rng: row | {"noise": np.float32(rng.random())}, random=True)


def make(**options):
    return feedmill.torch.Loader(DATA, 4, **{"shuffle": True} | options)


def train(loader, load=None, save=False, skip_to=None):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    torch.manual_seed(0)
    model = torch.nn.Embedding(35, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    accelerator.register_for_checkpointing(loader)
    if load:
        accelerator.load_state(FOLDER / load)
    if skip_to:
        epoch, step = divmod(skip_to, len(loader))
        loader.set_epoch(epoch, step=step)
    seen, synced = [], []
    for epoch in range(loader.epoch, 3):
        loader.set_epoch(epoch)
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward((model(batch["row"])[:, 0] - batch["noise"]).square().mean())
                optimizer.step()
                optimizer.zero_grad()
            gathered = accelerator.gather_for_metrics((batch["row"], batch["noise"]))
            seen.append([column.tolist() for column in gathered])
            synced.append(accelerator.sync_gradients)
            if save and accelerator.sync_gradients:
                accelerator.save_state(FOLDER / f"{save} {len(seen)}")
    accelerator.wait_for_everyone()
    weights = accelerator.unwrap_model(model).weight.flatten().tolist()
    return {"seen": seen, "synced": synced, "weights": weights}


early, skipping = make(), make()
skipping.set_epoch(1, step=2)
results = {"had a group": torch.distributed.is_initialized()}
results["plain"] = train(early, save="plain")
results["plain"]["resumed"] = {n: train(make(), load=f"plain {n}") for n in (7, 10)}
results["balanced"] = train(make(balance="label"), save="balanced")
results["balanced"]["resumed"] = {
    n: train(make(balance="label"), load=f"balanced {n}") for n in (7, 10)
}
results["skipped early"] = train(skipping)
results["skipped"] = train(make(), skip_to=7)

accelerator = Accelerator(cpu=True)


def gathered(loader, column="row"):
    batches = (batch[column].tolist() for batch in loader)
    return [item for rows in batches for item in accelerator.gather_for_metrics(rows)]


results["names"] = gathered(make(shuffle=False), "name")
results["dropped"] = gathered(make(shuffle=False, remainder="drop"))

results["nested"] = []
for batch in make(shuffle=False):
    gathered(feedmill.torch.Loader(DATA.select(range(9)), 4))
    next(iter(make()))
    results["nested"] += accelerator.gather_for_metrics(batch["row"]).tolist()
results["is in a loop"] = accelerator.gradient_state.in_dataloader

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    gathered(make(shuffle="blocks"))
results["blocks"] = [str(warning.message) for warning in caught]

try:
    accelerator.skip_first_batches(make(), 2)
except AttributeError as error:
    results["skip_first_batches"] = str(error)

placed = next(iter(make(device=accelerator.device)))
moved = send_to_device(placed, "meta")
results["devices"] = [
    [tensor.device.type for tensor in (batch["row"], *batch["ids"].tensors)]
    for batch in (placed, moved)
]
results["manual"] = len(run_page("accelerate.md", FOLDER)["right"])
print(json.dumps(results))
accelerator.end_training()
