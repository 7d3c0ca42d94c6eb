"""How each part of the state says which events are its own, and which it follows."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.model import ServiceName

if TYPE_CHECKING:
    from fabric_jobs.state.fold import State

Fold = Callable[["State", Any, Entry], bool]
Follower = Callable[["State", Any, Entry], None]
_Fold = TypeVar("_Fold", bound=Fold)
_Follower = TypeVar("_Follower", bound=Follower)

_FOLDS: dict[type[Event], Fold] = {}
_FOLLOWERS: dict[type[Event], dict[Follower, bool]] = defaultdict(dict)
"""Each with whether only the queue policy needs it."""


class Handling(NamedTuple):
    writers: tuple[ServiceName, ...]
    is_about_a_job: bool
    fold: Fold
    followers: list[Follower]


@cache
def handling_of(kind: type[Event], with_policy: bool) -> Handling:
    """An event that has no fold is ignored."""
    fold = _FOLDS.get(kind, lambda *_: False)
    followers = [each for each, for_policy in _FOLLOWERS[kind].items() if with_policy or not for_policy]
    return Handling(kind.writers, issubclass(kind, JobEvent), fold, followers)


def folds(*kinds: type[Event]) -> Callable[[_Fold], _Fold]:
    """Mark the one function that applies these events. To ignore one, it changes nothing and says False."""

    def register(fold: _Fold) -> _Fold:
        _FOLDS.update(dict.fromkeys(kinds, fold))
        return fold

    return register


def follows(*kinds: type[Event], for_policy: bool = False) -> Callable[[_Follower], _Follower]:
    """Mark a function to call after one of these events has taken effect. It may change only its own part."""

    def register(follower: _Follower) -> _Follower:
        for kind in kinds:
            _FOLLOWERS[kind][follower] = for_policy
        return follower

    return register
