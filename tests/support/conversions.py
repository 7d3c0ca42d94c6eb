from textwrap import dedent

import pytest

from fabric_jobs.convert.formats import convert
from fabric_schemas.files.errors import BadFile


def converted(text):
    return convert(dedent(text).lstrip("\n").encode(), "original")


def left_out(conversion):
    return [note.subject for note in conversion.not_carried]


def refusal(text):
    with pytest.raises(BadFile) as caught:
        converted(text)
    return str(caught.value)
