"""The GPU models that a job names, against the cards that the fleet has."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fabric_jobs.capacity.shape_fit import is_wanted_model
from fabric_jobs.preflight.survey import Stock
from fabric_schemas.claim import Claim, model_matches
from fabric_schemas.files.errors import closest
from fabric_schemas.node import Device
from fabric_schemas.units import format_bytes

_SIZE = re.compile(r"[\s_-]([0-9]{1,3})(?:\s?gi?b?\+?(?=[\s_-]|$)|(?<=[0-9]{2})$)", re.IGNORECASE)
_LEAST_BYTES_PER_NOMINAL_GB = 950_000_000
"""A card reports a little less than its name says."""
_MOST_NAMED = 12


class _Sized(NamedTuple):
    model: str
    gigabytes: int


def cards_of(stocks: Iterable[Stock]) -> list[Device]:
    """One of each model and size."""
    cards = {
        (gpu.model, gpu.memory_bytes)
        for stock in stocks
        for kind in stock.kinds
        for gpu in kind.idle.node.gpus
    }
    return [Device(model=model, memory_bytes=memory_bytes) for model, memory_bytes in sorted(cards)]


def resolved(claim: Claim, cards: list[Device]) -> Claim:
    """`A100-80GB` also names a card that is called just `A100`, if it has that much memory."""
    least_bytes: dict[str, int] = {}
    for wanted in claim.gpu_models:
        for name, least in (_meanings(wanted, cards) or {wanted: 0}).items():
            least_bytes[name] = min(least, least_bytes.get(name, least))
    floors = tuple((name, least) for name, least in least_bytes.items() if least)
    return claim.model_copy(update={"gpu_models": tuple(least_bytes), "gpu_model_bytes": floors})


def beside_the_fleets(claim: Claim, cards: list[Device]) -> str:
    """A sentence for a rejection: the models that were asked for, and those that there are."""
    asked = f"It asks for GPU model {' or '.join(claim.gpu_models)}"
    named = [
        card.model + (f" ({format_bytes(card.memory_bytes)})" if card.memory_bytes else "") for card in cards
    ]
    has = ", ".join(named[:_MOST_NAMED]) + (" and others" if named[_MOST_NAMED:] else "")
    text = f"{asked}, and the fleet has {has or 'no GPUs'}"
    if any(is_wanted_model(claim, card) for card in cards):
        return f"{text}."
    guess = next(filter(None, (_likeliest(wanted, cards) for wanted in claim.gpu_models)), None)
    return f"{text}; did you mean '{guess}'?" if guess else f"{text}."


def _meanings(wanted: str, cards: list[Device]) -> dict[str, int]:
    """The names by which the fleet knows it, each with the least memory that such a card must have."""
    sized = _sized(wanted)
    if sized is None:
        return {}
    meanings, usual = {}, f"{sized.model}-{sized.gigabytes}GB"
    least_bytes = sized.gigabytes * _LEAST_BYTES_PER_NOMINAL_GB
    for card in cards:
        if model_matches(wanted, card.model):
            meanings[wanted] = 0
        elif model_matches(usual, card.model):
            meanings[usual] = 0
        elif (
            model_matches(sized.model, card.model)
            and not _sized(card.model)
            and card.memory_bytes >= least_bytes
        ):
            meanings[sized.model] = least_bytes
    return meanings


def _sized(name: str) -> _Sized | None:
    size = _SIZE.search(name)
    return size and _Sized(name[: size.start()] + name[size.end() :], int(size[1]))


def _likeliest(wanted: str, cards: list[Device]) -> str | None:
    """A product's long name is compared word by word too."""
    products = {
        word: card.model for card in cards for word in (*re.split(r"[\s_-]+", card.model), card.model)
    }
    sized = _sized(wanted)
    match = closest(wanted, products) or (sized and closest(sized.model, products))
    return products[match] if match else None
