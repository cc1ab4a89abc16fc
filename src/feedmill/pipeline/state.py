"""A Loader's saved state. Users keep these in checkpoints, so every version must stay readable."""

import dataclasses
from collections.abc import Mapping
from typing import Any

_FIELDS = {
    1: ("order", "seed", "epoch", "position", "world_size", "fingerprint"),
    2: ("order", "seed", "epoch", "position", "world_size", "fingerprint",
        "parts", "weights", "step", "offset"),
}  # fmt: skip


@dataclasses.dataclass
class Cursor:
    """Where a loader stands. A pass moves the one that it began with, and no other."""

    epoch: int
    position: int = 0  # How many positions of the epoch all the ranks have handed to their callers.
    step: int = 0  # In how many steps.
    is_in_use: bool = False  # A pass has begun here, so the next one belongs to the next epoch.


@dataclasses.dataclass(frozen=True)
class State:
    """Only a mixture's state has version 2, so that earlier releases read all the others."""

    order: str  # "sequential", "shuffled" or "blocks"
    seed: int
    epoch: int
    position: int
    world_size: int
    fingerprint: str
    window_rows: int = 0  # Only under "blocks", whose order depends on it.
    # Only for a mixture:
    parts: int = 0
    weights: str = ""  # A digest of the parts' shares.
    step: int = 0
    offset: int = 0  # The position in the endless stream at which the epoch began.

    def as_dict(self) -> dict[str, Any]:
        version = 2 if self.parts else 1
        names = _names(version, self.order)
        return {"version": version} | {name: getattr(self, name) for name in names}

    @classmethod
    def parse(cls, state: Mapping[str, Any]) -> "State":
        if not isinstance(state, Mapping) or "version" not in state:
            raise ValueError(f"expected what Loader.state_dict() returned, not {state!r:.80}")
        if state["version"] not in list(_FIELDS):
            raise ValueError(
                f"the loader state has version {state['version']!r}, but this feedmill reads "
                f"versions up to {max(_FIELDS)}; upgrade feedmill"
            )
        values: dict[str, Any] = {
            name: state.get(name) for name in _names(state["version"], state.get("order"))
        }
        for name, value in values.items():
            least = int(name in ("window_rows", "parts"))
            if type(value) is not cls.__annotations__[name] or (
                isinstance(value, int) and not least <= value < 2**64
            ):
                raise ValueError(f"the loader state is damaged: its {name} is {value!r:.80}")
        return cls(**values)

    def cursor(self) -> Cursor:
        return Cursor(self.epoch, self.position, self.step)


def _names(version: int, order: object) -> tuple[str, ...]:
    return (*_FIELDS[version], "window_rows") if order == "blocks" else _FIELDS[version]
