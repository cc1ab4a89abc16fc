"""`feedmill download`: get named datasets ahead of their use."""

import click

from feedmill.catalog import cached_splits, inventory
from feedmill.catalog.loading import checked_root, split_columns
from feedmill.catalog.named_datasets import lookup
from feedmill.catalog.obtaining import fill_root
from feedmill.cli.printing import print_line
from feedmill.formats.split_names import choose_split


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--split", help="Only this split.")
@click.option("--root", metavar="FOLDER", help="Put the original files in this folder.")
def command(names: tuple[str, ...], split: str | None, root: str | None) -> None:
    """Get named datasets, so that they load without a network.

    A copy that is already on this machine is used instead, unless --root asks for the files.

    \b
    Example:
      feedmill download mnist --root data
    """
    root = checked_root(root)
    for dataset in [lookup(name) for name in names]:
        splits = list(dataset.splits)
        if split is not None:
            splits = [str(choose_split(split, splits, dataset.name))]
        if root is not None:
            fill_root(dataset, splits, root)
        for chosen in splits:
            if chosen not in inventory.splits_in_cache(dataset):
                split_columns(dataset, chosen, root, download=True)
        counts = " and ".join(f"{dataset.splits[chosen].rows:,} {chosen}" for chosen in splits)
        is_cached = set(splits) <= set(inventory.splits_in_cache(dataset))
        state = (
            f"cached in {cached_splits.folder_of(dataset.family)}"
            if is_cached
            else "read, but not cached"
        )
        print_line(f"{dataset.name}: {counts} images, {state}")
        if not is_cached and root is None and inventory.find_local_copy(dataset, None) is None:
            raise OSError(
                "the cache cannot be written, so the download was not kept; "
                "set FEEDMILL_CACHE to another folder, or pass --root"
            )
