"""Brace patterns, as a shell has them: `{train,val}-{000..127}.tar`."""

import re

from feedmill import limits

_INNERMOST = re.compile(r"\{([^{}]*,[^{}]*|([0-9]{1,18})\.\.([0-9]{1,18}))\}")
_BETWEEN_TARS = re.compile(r"(?:(?<=\.tar)|(?<=\.tgz)|(?<=\.tar\.gz))::")  # As WebDataset joins.


def is_pattern(text: str) -> bool:
    return bool(_INNERMOST.search(text) or _BETWEEN_TARS.search(text))


def expanded(pattern: str) -> list[str]:
    """The paths in the pattern's order, each once. Text with no pattern in it comes alone."""
    done: list[str] = []
    for part in _BETWEEN_TARS.split(pattern):
        pending, own = [part], dict[str, None]()
        while pending:
            text = pending.pop()
            if (match := _INNERMOST.search(text)) is None:
                own[text] = None
                continue
            choices = _choices(match, limits.PATTERN_PATHS - len(done) - len(own) - len(pending))
            pending += [text[: match.start()] + c + text[match.end() :] for c in reversed(choices)]
        done += own
    return done


def _choices(match: re.Match[str], most: int) -> list[str]:
    ends = [match[2], match[3]] if match[2] else []
    count = abs(int(ends[1]) - int(ends[0])) + 1 if ends else match[1].count(",") + 1
    if count > most:
        raise ValueError(
            f"the braces in {match[0]:.100} stand for more than {limits.PATTERN_PATHS:,} paths "
            "(feedmill.limits.PATTERN_PATHS)"
        )
    if not ends:
        return match[1].split(",")
    first, last = map(int, ends)
    width = max(map(len, ends)) if any(end.startswith("0") and end[1:] for end in ends) else 0
    step = 1 if first <= last else -1
    return [f"{number:0{width}}" for number in range(first, last + step, step)]
