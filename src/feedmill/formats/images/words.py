"""What the words in the names of folders, files and columns say."""

import re

from feedmill.formats.split_names import split_in, synonyms_of


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


IMAGE_WORDS = word_set("image images img imgs jpegimages leftimg photo photos rgb input")
MASK_WORDS = word_set(
    "mask masks label labels annotation annotations annot ann seg segs segmentation segmentations "
    "gt truth groundtruth trimap trimaps"
)
_GENERIC_WORDS = IMAGE_WORDS | word_set(
    "all data dataset extra files jpeg jpg pics pictures png pred sample samples set unknown "
    "unlabeled unlabelled"
)
_PART = re.compile(r"(.*[-_. ])?(part|shard|chunk|batch|images|imgs)[-_. ]?[0-9]+", re.IGNORECASE)


def words_in(name: str) -> list[str]:
    """`trainLabels_v2` has train, labels and v. `trainannot` is two words too."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    name = re.sub(r"(train|val|test)(?=annot|label|mask|im[ag]|list)", r"\1 ", name)
    return re.findall(r"[^\W\d_]+", name)


def is_generic(name: str) -> bool:
    """Whether a folder's name could be that of any collection of images."""
    return bool(split_in(name)) or not _GENERIC_WORDS.isdisjoint(words_in(name))


def is_plainly_split(name: str) -> bool:
    """Whether a name is a split's and nothing more, as `test_images` is and `test_tube` is not."""
    return bool(split_in(name)) and (name.isalnum() or all(map(is_generic, words_in(name))))


def is_part(name: str) -> bool:
    """Whether a folder is named as one of the pieces that a large download comes in."""
    return _PART.fullmatch(name) is not None


def listed_in(text: str) -> list[str]:
    """The classes in a cell that may hold several."""
    return re.split(r"\s*[|,;]\s*|\s+", text)


def is_plain_list(name: str) -> bool:
    """Whether a file's name says its split and no more, unlike `train_extra_list.txt`."""
    return all(split_in(word) or word == "list" for word in words_in(name.partition(".")[0]))


def split_of_file(name: str) -> str | None:
    """The split that a label file is about. `train_test_split.txt` is about none."""
    words = words_in(name)
    splits = list(dict.fromkeys(filter(None, map(split_in, words))))
    if "trainval" in words or [synonyms_of(split)[0] for split in splits] == ["train", "val"]:
        return "trainval"
    return splits[0] if len(splits) == 1 and "partition" not in words else None
