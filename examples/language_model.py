"""Train a small language model on two corpora, mixed 70 to 30 and packed into full rows.

    torchrun --nproc-per-node 2 language_model.py prose.txt code.txt --steps 500
    python language_model.py prose.txt code.txt --steps 1000

Each line of a file is a document. Stop the run at any time and start it again on 1, 2, 4, 8 or 16
ranks: it goes on from checkpoint.pt, and each step trains on the rows that an unbroken run's does.
"""

import argparse
import os

import numpy as np
import torch
from torch import distributed, nn

import feedmill as fm
import feedmill.torch

LENGTH, ROWS_PER_STEP, WIDTH, HEADS = 64, 16, 64, 4
END = 256  # The tokens are bytes, and this one after each document.
CHECKPOINT = "checkpoint.pt"


def tokenize(row):
    return {"ids": np.array([*row["text"].encode(), END])}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(END + 1, WIDTH), nn.Embedding(LENGTH, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)
        self.output = nn.Linear(WIDTH, END + 1)

    def forward(self, ids, position_ids, segment_ids):
        # A token sees those before it in its own document, and not its neighbours in the row.
        visible = (segment_ids[:, :, None] == segment_ids[:, None, :]).tril()
        hidden = self.tokens(ids) + self.positions(position_ids)
        return self.output(self.layers(hidden, mask=~visible.repeat_interleave(HEADS, dim=0)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpora", nargs=2)
parser.add_argument("--steps", type=int, default=1000)
options = parser.parse_args()

rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
if ROWS_PER_STEP % ranks:
    parser.error(f"{ranks} ranks cannot share the {ROWS_PER_STEP} rows of a step equally")
torch.manual_seed(0)
model = trained = Model()
if ranks > 1:
    distributed.init_process_group("gloo")
    trained = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)

corpora = [
    fm.open(path, format="text").map_rows(tokenize).pack("ids", LENGTH) for path in options.corpora
]
loader = feedmill.torch.Loader(
    corpora, ROWS_PER_STEP // ranks, shuffle=True, weights=[0.7, 0.3], steps=options.steps
)

parts, done = {"model": model, "optimizer": optimizer, "loader": loader}, 0
if os.path.exists(CHECKPOINT):
    saved = torch.load(CHECKPOINT)
    done = saved["step"]
    for name, part in parts.items():
        part.load_state_dict(saved[name])

loader.set_epoch(0)  # The run is one epoch, so nothing follows if that is finished.
for step, batch in enumerate(loader, done + 1):
    ids, segments = batch["ids"], batch["segment_ids"]
    logits = trained(ids, batch["position_ids"], segments)[:, :-1]
    has_next = (segments[:, :-1] == segments[:, 1:]) & (segments[:, 1:] > 0)
    loss = nn.functional.cross_entropy(logits[has_next], ids[:, 1:][has_next], reduction="sum")
    # The mean over all ranks' tokens, so that the gradient does not depend on the number of ranks.
    totals = torch.stack([loss.detach(), has_next.sum()])
    if ranks > 1:
        distributed.all_reduce(totals)
    optimizer.zero_grad()
    (loss * ranks / totals[1]).backward()
    optimizer.step()
    if rank == 0 and (step % 10 == 0 or step == options.steps):
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save(states | {"step": step}, "next.pt")
        os.replace("next.pt", CHECKPOINT)  # A kill never leaves half a checkpoint.
        print(f"step {step}: loss {totals[0] / totals[1]:.5f}", flush=True)

if ranks > 1:
    distributed.destroy_process_group()
