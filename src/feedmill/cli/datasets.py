"""`feedmill datasets`: which datasets have names, and which are on this machine."""

import os

import click

from feedmill.catalog import inventory
from feedmill.catalog.loading import checked_root
from feedmill.catalog.mirrors import base_urls, without_credentials
from feedmill.catalog.named_datasets import NamedDataset, datasets, lookup
from feedmill.cli.printing import print_table
from feedmill.core.field import listed


@click.command()
@click.argument("name", required=False)
@click.option("--root", metavar="FOLDER", help="Look for copies in this folder too.")
def command(name: str | None, root: str | None) -> None:
    """List the named datasets, and which of them are here.

    With NAME, show that one's classes, licence, citation, files and mirrors.

    \b
    Example:
      feedmill datasets cifar10
    """
    root = checked_root(root)
    if name is not None:
        print_table(_details(lookup(name), root))
        return
    rows = [
        [d.name, *(f"{s.rows:,}" for s in d.splits.values()), d.about, _local_status(d, root)]
        for d in datasets().values()
    ]
    print_table([["name", "train", "test", "images of", "here"], *rows], right=(1, 2))


def _local_status(dataset: NamedDataset, root: str | None) -> str:
    if cached := inventory.splits_in_cache(dataset):
        return "cached" if len(cached) == len(dataset.splits) else f"{', '.join(cached)} cached"
    path = inventory.find_local_copy(dataset, root)
    return f"files in {os.path.dirname(os.path.abspath(path))}" if path else "no"


def _details(dataset: NamedDataset, root: str | None) -> list[list[str]]:
    family = dataset.family
    splits = ", ".join(f"{name} ({split.rows:,})" for name, split in dataset.splits.items())
    return [
        ["name", dataset.name],
        ["image", f"{dataset.about}, uint8 {dataset.image_shape}"],
        *([column, listed(names, most=100)] for column, names in dataset.classes.items()),
        ["splits", splits],
        ["licence", family.licence],
        ["cite", family.citation],
        *(["file", download.name] for download in dataset.downloads),
        *(["mirror", f"{without_credentials(url)}/"] for url in base_urls(dataset)),
        ["here", _local_status(dataset, root)],
    ]
