"""WebDataset: tars in which consecutive files of one name, `0001.jpg` and `0001.cls`, are a row.

samples, shard     the samples of a tar, through an index or as a stream
fields             one member's bytes to values
survey, columns    which columns the fields make, and a batch of samples to those
finding, source, writing     the format itself
"""

from feedmill.formats.protocol import Format
from feedmill.formats.webdataset import finding, source, writing

FORMAT = Format(
    "webdataset",
    "a WebDataset shard",
    finding.SUFFIXES,
    writer=writing.WebDatasetWriter,
    default_suffix=".tar",
    gives_way=True,
    reads_archives=True,
    companions=finding.companions,
    keeps_encoded_images=True,
    find=finding.find,
    read=source.read,
)
