"""Noticing a loader that would give the same rows in several processes."""

import os
import sys

from feedmill.errors import warn


def warn_of_untold_ranks(rank: int | None, world_size: int | None) -> None:
    """Compare what a loader was told, or None where it was not, with a launcher's variables."""
    announced_rank, announced_size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    if world_size is None:
        if announced_size.isdecimal() and int(announced_size) > 1:
            warn(
                f"WORLD_SIZE is {announced_size}, but this Loader was not told, so every rank will "
                "read every row. Pass rank= and world_size= (world_size=1 if that is what you "
                "want), or use a feedmill.torch.Loader and call init_process_group()."
            )
    elif rank is None and world_size > 1 and announced_rank.isdecimal() and int(announced_rank):
        warn(
            f"RANK is {announced_rank}, but this Loader was not told, so it will read the rows "
            "of rank 0. Pass rank= too."
        )


def refuse_data_loader_workers() -> None:
    """Sharing the steps among them would not do: their copies' epochs and states are lost."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    if worker is not None and worker.num_workers > 1:
        raise RuntimeError(
            f"this Loader is running in each of a DataLoader's {worker.num_workers} workers, so "
            f"every batch would come {worker.num_workers} times. Loop over the Loader itself, "
            "which has workers= and processes=True, or give the DataLoader num_workers=0. A Loader "
            "that is made inside the worker may instead be told its rank= and world_size=."
        )
