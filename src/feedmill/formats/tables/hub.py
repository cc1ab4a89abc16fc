"""Hugging Face's layouts: which files are which split, by a README's header or by their names.

Where there are several configs, a split of any but the default one is called `CONFIG.SPLIT`.
"""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from feedmill import limits
from feedmill.core.field import listed
from feedmill.errors import warn
from feedmill.formats.finding import by_split, sets_of, written_as
from feedmill.formats.protocol import AnnotatedSplits, ReadRequest, Splits
from feedmill.formats.split_names import split_in
from feedmill.storage import shards
from feedmill.storage.files import File
from feedmill.storage.names import fits_glob, shared_depth
from feedmill.storage.places import Place

README = "README.md"
METADATA_NAMES = (README, "dataset_info.json", "dataset_infos.json")
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*---[ \t]*\r?\n(.*?\n)---", re.DOTALL)
_CONVERTED_NAME = re.compile(r"[0-9]{4,5}\.parquet")  # In the hub's {config}/{split}/0000.parquet.


class _DescribedSplits(AnnotatedSplits):
    """Those of a folder with a header in its README."""

    features: dict[str | None, dict[str, Any]]  # By split, as `huggingface` describes them.
    are_listed = False
    missing: dict[str | None, list[str]]  # By split, if they are listed: the paths that are absent.


def hub_splits(place: Place, files: Sequence[File]) -> Splits:
    """The splits of these files, which are all of one format."""
    header = _header(place) if files else {}
    features = {
        str(info.get("config_name", "default")): _features(info.get("features"))
        for info in _listed(header.get("dataset_info"))
    }
    configs = [c for c in _listed(header.get("configs")) if c.keys() & {"data_files", "data_dir"}]
    found = [(config, own) for config in configs if (own := _config_splits(config, place, files))]
    if not found:
        named = by_split(place, _named_splits(files, place))
        if len(features) != 1:
            return named
        splits = _DescribedSplits(named)
        splits.features = dict.fromkeys(named, *features.values())
        return splits
    splits = _DescribedSplits()
    splits.features, splits.missing, splits.are_listed = {}, {}, True
    is_marked = any(config.get("default") is True for config, _ in found)
    for config, own in found:
        name = str(config.get("config_name", "default"))
        is_default = config.get("default") is True if is_marked else name == "default"
        for split, (members, missing) in own.items():
            key = split if is_default or len(found) == 1 else f"{name}.{split}"
            splits[key], splits.features[key] = members, features.get(name, {})
            splits.missing[key] = missing
    return splits


def features_for(request: ReadRequest) -> dict[str, Any]:
    """What the README says of the split's images and classes. It notes the decisions, too."""
    note_splits(request)
    splits = request.splits
    return splits.features.get(request.split, {}) if isinstance(splits, _DescribedSplits) else {}


def note_splits(request: ReadRequest) -> None:
    splits, reasons = request.splits, request.decisions.reasons
    if os.path.basename(os.path.dirname(request.files[0].path)).startswith("partial-"):
        reasons["partial"] = "the folder's name says that the hub converted only the first 5 GB"
    if isinstance(splits, _DescribedSplits) and splits.are_listed:
        reasons["splits"] = f"they are those that the header of {README} lists"
        if missing := splits.missing.get(request.split):
            warn(
                f"{request.place.path}: {README} also lists {listed(missing)} for this split, but "
                "there is no such file. Fetch it, or name the files that you want."
            )


def _header(place: Place) -> dict[str, Any]:
    named = (f for f in place.files if f.name == README and place.parts(f) == (README,))
    readme = next(named, None) if place.is_tree else None
    match = readme and _HEADER.match(readme.read(0, limits.METADATA_BYTES))
    if not readme or not match or not re.search(rb"(?m)^(configs|dataset_info):", match[1]):
        return {}
    import yaml

    try:
        if match[1].count(b"[") + match[1].count(b"{") < 10_000:  # Deep nesting crashes libyaml.
            header = yaml.load(match[1], getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        else:
            header = yaml.safe_load(match[1])
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        warn(f"{readme.path}: the header is no YAML ({cause}), so file names tell the splits.")
        return {}
    return header if isinstance(header, dict) else {}


def _listed(entries: Any) -> list[dict[str, Any]]:
    return [e for e in (entries if isinstance(entries, list) else [entries]) if isinstance(e, dict)]


def _config_splits(
    config: dict[str, Any], place: Place, files: Sequence[File]
) -> dict[str, tuple[list[File], list[str]]]:
    """Each split's files, and its patterns that fit no file at all."""
    folder = config.get("data_dir") if isinstance(config.get("data_dir"), str) else ""

    def matching(patterns: Any, among: Sequence[File] = files) -> list[File]:
        texts = patterns if isinstance(patterns, list) else [patterns]
        globs = [f"{folder}/{text}".split("/") for text in texts if isinstance(text, str)]
        globs = [[part for part in glob if part not in ("", ".")] for glob in globs]
        return list(dict.fromkeys(f for g in globs for f in among if fits_glob(place.parts(f), g)))

    def missing(patterns: Any) -> list[str]:
        several = patterns if isinstance(patterns, list) else []
        return [str(one) for one in several if not matching(one, place.files)]

    given = config.get("data_files")
    if not given:
        named = _named_splits(matching("*"), place)
        return {split or "train": (own, []) for split, own in by_split(place, named).items()}
    if isinstance(given, list) and (entries := _listed(given)):
        given = {str(entry.get("split", "train")): entry.get("path") for entry in entries}
    patterns = given if isinstance(given, dict) else {"train": given}
    return {
        str(s): (own, missing(globs)) for s, globs in patterns.items() if (own := matching(globs))
    }


def _features(entries: Any, depth: int = 0) -> dict[str, Any]:
    """The images and class names in a header's list of features. The files tell the rest."""
    pairs = ((entry.get("name"), _feature(entry, depth)) for entry in _listed(entries))
    return {name: feature for name, feature in pairs if isinstance(name, str) and feature}


def _feature(entry: Any, depth: int) -> Any:
    if entry == "image" or (isinstance(entry, dict) and "image" in entry):
        return {"_type": "Image"}
    if depth > 4:  # Aliases let a few lines of YAML stand for any number of features.
        return None
    if isinstance(entry, list):
        return _features(entry[:100], depth + 1)
    if not isinstance(entry, dict):
        return None
    if isinstance(label := entry.get("class_label"), dict):
        names = label.get("names")
        if isinstance(names, dict):
            names = [names.get(str(number), names.get(number)) for number in range(len(names))]
        is_sound = isinstance(names, list) and all(isinstance(n, str | int | float) for n in names)
        return {"_type": "ClassLabel", "names": names} if is_sound else None
    key = next((k for k in ("dtype", "struct", "sequence", "list", "large_list") if k in entry), "")
    inner = _feature(entry.get(key), depth + 1)
    if key in ("dtype", "struct") or not inner:
        return inner
    return {"_type": "Sequence" if key == "sequence" else "List", "feature": inner}


def _named_splits(files: Sequence[File], place: Place) -> list[tuple[str | None, File]]:
    """As `finding.with_splits`, but no two of the hub's splits or configs are taken for one."""
    paths = {place.parts(file)[:-1] for file in files}
    divided = {path[:-1] for path in paths if path and split_in(path[-1])}
    sets = [(members, *_split_of(members[0], place, divided)) for members in sets_of(files)]
    full_names, configs = collections.defaultdict(set), set()
    for _, config, split, full_name in sets:
        if full_name:
            full_names[config, split].add(full_name)
            configs.add(config)
    shared = shared_depth(configs)

    def named() -> Iterator[tuple[str | None, File]]:
        for members, config, split, full_name in sets:
            if full_name and len(full_names[config, split]) > 1:
                split = full_name  # As `validation_matched` is, beside `validation_mismatched`.
            if full_name and (own := [name for name in config[shared:] if name != "data"]):
                split = ".".join([*own, split or full_name]) if own != ["default"] else split
            yield from ((split, file) for file in members)

    return list(named())


def _split_of(
    file: File, place: Place, divided: set[tuple[str, ...]]
) -> tuple[tuple[str, ...], str | None, str | None]:
    """The folders of a file's config, its split, and if the hub named it, the split's full name.

    `divided` are the folders whose own folders are splits.
    """
    *folders, name = place.parts(file)
    format, written = written_as(file)
    if written:
        return (), written, None
    # A partition such as `source=dev` is a column's value, and no split.
    spoken = [part for part in (*folders, name) if "=" not in part or part.startswith("split=")]
    split = next(filter(None, map(split_in, reversed(spoken))), None)
    if format or any("=" in folder for folder in folders):
        return (), split, None
    if (shard := shards.parse(name)) and shard.stem:
        is_in_data = file.path.replace(os.sep, "/").split("/")[-2:-1] == ["data"]
        if is_in_data and (split is None or split_in(shard.stem)):
            return tuple(folders), shard.stem, shard.stem
        if split_in(shard.stem):
            return tuple(folders), split, shard.stem
    if tuple(folders[:-1]) in divided and folders and (shard or _CONVERTED_NAME.fullmatch(name)):
        return tuple(folders[:-1]), split_in(folders[-1]) or folders[-1], folders[-1]
    return (), split, None
