"""What every converter of jobs needs: variables, some of which stand for the run's own."""

import os
import re
from pathlib import Path
from string import Template

from fabric_jobs.convert.draft import Conversion, Draft
from fabric_jobs.convert.notes import Place
from fabric_schemas.files.job import JobFile, param_variable, read_job

INDEX_PARAM = "index"
INDEX = f"${param_variable(INDEX_PARAM)}"
"""A job's place in its sweep."""

_KEY_ORDER = [*(field.alias or name for name, field in JobFile.model_fields.items()), "setup", "command"]


def literal(text: str) -> str:
    """Text as a template in which nothing is replaced."""
    return text.replace("$", "$$")


class JobDraft(Draft):
    """Variables and words are given as templates: `$NAME` is a variable of the run, and `$$` a dollar."""

    def __init__(self, format_name: str, whole: Place, here: Path) -> None:
        super().__init__(format_name, whole)
        self._here = here
        self._templated_words = False

    def local_path(self, path: str) -> str:
        """Other tools start a relative path where they are run, and Fabric at the job file."""
        return path if path.startswith(("/", "~")) else os.path.normpath(self._here / path)

    def variable(self, name: str, template: str, origin: Place | None = None) -> None:
        if re.fullmatch(r"(?!FABRIC_)[A-Za-z_]\w*", name, re.ASCII):
            self.put(("env", name), template, origin)
        else:
            why = "a variable's name is letters, digits and _, and does not start with FABRIC_"
            self.leave_out((origin or self.whole).about(name), why)

    def words(self, templates: list[str], origin: Place) -> None:
        """A command that no shell reads."""
        self.put("command", templates, origin)
        self._templated_words = True

    def finish(self) -> Conversion:
        env = self.content.get("env", {})
        words = self.content["command"] if self._templated_words else []
        if any(Template(text).get_identifiers() for text in (*env.values(), *words)):
            self.put("expand", True)
        else:
            env.update({name: Template(text).substitute() for name, text in env.items()})
            words[:] = (Template(word).substitute() for word in words)
        position = {key: index for index, key in enumerate(_KEY_ORDER)}
        keys = sorted(self.content, key=position.__getitem__)
        self.content = {key: self.content[key] for key in keys if self.content[key] != {}}
        return self.checked_by(read_job)
