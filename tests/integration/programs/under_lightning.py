"""Runs under Lightning, which starts the second rank itself. Usage: FOLDER.

Each rank writes what it saw to FOLDER/RANK.json. Every run saves a checkpoint at each place where
Lightning can, and is then resumed from them.
"""

import json
import logging
import sys
import warnings
from pathlib import Path

import lightning
import numpy as np
import torch
from manual import run_page

import feedmill as fm
import feedmill.torch
from feedmill.errors import FeedmillWarning

FOLDER = Path(sys.argv[1])
logging.disable(logging.INFO)
warnings.simplefilter("ignore")
warnings.simplefilter("error", FeedmillWarning)

ROWS = np.arange(22)
DATA = fm.from_arrays(row=ROWS, label=ROWS // 20, ids=[[n] * (n % 3) for n in ROWS]).map_rows(
    lambda row, rng: row | {"noise": np.float32(rng.random())}, random=True
)


def seen_in(batch):
    valid = batch.get("_valid", slice(None))
    return [batch[name][valid].tolist() for name in ("row", "noise")]


class Model(lightning.LightningModule):
    def __init__(self, save_as=None):
        super().__init__()
        torch.manual_seed(0)
        self.bag = torch.nn.EmbeddingBag(22, 1, include_last_offset=True)
        self.save_as, self.trained, self.validated, self.saved = save_as, [], [], {}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)

    def training_step(self, batch):
        self.trained.append(seen_in(batch))
        return (self.bag(*batch["ids"].tensors)[:, 0] - batch["noise"]).square().mean()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated.append(seen_in(batch))

    def predict_step(self, batch):
        return seen_in(batch)

    test_step = validation_step

    def save(self, place):
        if self.save_as and 3 < self.global_step <= 6:
            name = f"{self.save_as} {place} {len(self.trained)}"
            self.trainer.save_checkpoint(FOLDER / name)
            self.saved[name] = len(self.trained)

    def on_train_batch_end(self, *_):
        self.save("batch")

    def on_validation_end(self):
        self.save("validation")

    def on_train_epoch_end(self):
        self.save("epoch")


def trainer(devices=2, **options):
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    strategy = "ddp" if devices > 1 else "auto"
    return lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        strategy=strategy,
        **dict.fromkeys(quiet, False),
        **options,
    )


def fit(make, limits, save_as=None, checkpoint=None, save_at_end=None):
    model = Model(save_as)
    validation = make(shuffle=False) if "val_check_interval" in limits else None
    run = trainer(**limits)
    run.fit(model, make(), validation, ckpt_path=checkpoint and FOLDER / checkpoint)
    if save_at_end:
        run.save_checkpoint(FOLDER / save_at_end)
    weights = model.bag.weight.flatten().tolist()
    return {"weights": weights} | {n: getattr(model, n) for n in ("trained", "validated", "saved")}


def maker(kind=feedmill.torch.Loader, batch_size=4, **options):
    return lambda **more: kind(DATA, batch_size, **{"shuffle": True} | options | more)


RUNS = {
    "epochs": (maker(), {"max_epochs": 3}),
    "validated": (maker(), {"max_epochs": 3, "val_check_interval": 1}),
    "steps": (maker(), {"max_steps": 9}),
    "validated steps": (maker(), {"max_steps": 9, "val_check_interval": 1.0}),
    "blocks": (maker(shuffle="blocks"), {"max_epochs": 3}),
    "balanced": (maker(balance="label", steps=3), {"max_epochs": 3}),
}

results = {"had a group": torch.distributed.is_initialized()}
for name, (make, limits) in RUNS.items():
    results[name] = unbroken = fit(make, limits, save_as=name)
    unbroken["resumed"] = {
        saved: fit(make, limits, checkpoint=saved) for saved in unbroken["saved"]
    }

results["extended"], last_saved = [], None
for steps in (2, 3, 4, 6, 8, 9):
    part = fit(maker(), {"max_steps": steps}, checkpoint=last_saved, save_at_end=f"until {steps}")
    results["extended"] += part["trained"]
    last_saved = f"until {steps}"

model, last = Model(), trainer()
last.test(model, maker(shuffle=False)(), verbose=False)
results["tested"] = model.validated
results["predicted"] = last.predict(model, maker(shuffle=False)())

page = run_page("lightning.md", FOLDER)
test, guesses = page["test"][:], page["trainer"].lightning_module.net
right = guesses(torch.from_numpy(test["image"])).argmax(dim=1).numpy() == test["label"]
results["manual"] = [page["trainer"].callback_metrics["accuracy"].item(), right.mean()]

# As if one rank had taken two steps, which leaves 14 rows for the one step that Lightning allows.
if last.global_rank == 0:
    checkpoint = torch.load(FOLDER / "epochs batch 5")
    [state] = checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    state.update(world_size=1, position=8)
    torch.save(checkpoint, FOLDER / "one rank")
torch.distributed.barrier()
for change, make, saved in [
    ("on more ranks", maker(), "one rank"),
    ("with larger batches", maker(batch_size=6), "epochs batch 4"),
]:
    try:
        fit(make, {"max_epochs": 3}, checkpoint=saved)
    except FeedmillWarning as warning:
        results[change] = str(warning)

torch.distributed.barrier()
torch.distributed.destroy_process_group()
if last.global_rank == 0:
    alone = {"max_epochs": 3, "devices": 1}
    results["on one rank"] = fit(maker(world_size=1), alone, checkpoint="epochs batch 4")
(FOLDER / f"{last.global_rank}.part").write_text(json.dumps(results))
(FOLDER / f"{last.global_rank}.part").rename(FOLDER / f"{last.global_rank}.json")
