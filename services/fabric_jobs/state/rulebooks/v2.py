"""Version 2: from here on every service acts on the fields that are marked `Since(2)`."""

from dataclasses import replace

from fabric_jobs.state.rulebooks import v1

RULEBOOK = replace(v1.RULEBOOK)
