"""YAML as a person would write it: scripts as blocks, short lists on one line, amounts with units."""

import re
from typing import Any

import yaml
from pydantic import TypeAdapter

from fabric_schemas.units import Bytes, Duration

_NEEDS_AN_ESCAPE = re.compile("[^\t\n -~\xa1-\u2027\u202a-\ud7ff\U00010000-\U0010fffe]")
_LONGEST_ROW = 90
_SIZE, _DURATION = TypeAdapter[int](Bytes), TypeAdapter[int](Duration)


def size(size_bytes: int | None) -> str | None:
    """Exact, unlike the sizes in messages."""
    return str(_SIZE.dump_python(size_bytes)) if size_bytes else None


def duration(duration_ms: int | None) -> str | None:
    return str(_DURATION.dump_python(duration_ms)) if duration_ms else None


def units(milli: int) -> int | float:
    return milli / 1000 if milli % 1000 else milli // 1000


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> Any:
        # PyYAML would write a whole script as one quoted line for a tab or a trailing space.
        text = getattr(self.event, "value", "")
        if _NEEDS_AN_ESCAPE.search(text):
            return '"'
        is_block = "\n" in text.strip() and not (self.flow_level or self.simple_key_context)
        return "|" if is_block else super().choose_scalar_style()

    def represent_list(self, data: Any) -> Any:
        is_flat = not any(isinstance(item, dict | list) or "\n" in str(item) for item in data)
        is_row = is_flat and (len(str(data)) < _LONGEST_ROW or all(isinstance(item, int) for item in data))
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_row)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_str(str(text)))


def to_yaml(content: dict[str, Any]) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
