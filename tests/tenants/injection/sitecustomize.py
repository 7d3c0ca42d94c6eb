"""Makes functions raise for the jobs of one name. FAULTS lists `name=module:function`, with spaces."""

import os
import pkgutil
from functools import wraps


def _names(values):
    for value in values:
        job = getattr(value, "job", value)
        yield getattr(job, "name", None)


def _inject(name, place):
    owner, _, attribute = place.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(owner)
    real = getattr(owner, attribute)

    @wraps(real)
    def faulty(*args, **kwargs):
        if name in _names(args):
            raise ZeroDivisionError(place)
        return real(*args, **kwargs)

    setattr(owner, attribute, faulty)


for fault in os.environ.pop("FAULTS", "").split():
    _inject(*fault.split("="))
