"""The executor's own `FABRIC_*` variables."""

from pathlib import Path
from typing import Literal

from fabric_jobs.runtime.settings import Settings


class ExecutorSettings(Settings):
    backend: Literal["local", "kubernetes", "instant"] = "local"
    work_dir: Path | None = None
    """Where local runs keep their files. Instances that stand in for each other must share it."""
    pass_env: str = ""
    """More variables for local runs to inherit, with commas between."""
    helper_image: str | None = None
    """On Kubernetes: the image that stages each pod's files. The executor's own will do, but is larger."""
    kubeconfig: Path | None = None
    """On Kubernetes, if not the pod's service account or kubectl's default."""

    @property
    def work_folder(self) -> Path:
        return (self.work_dir or self.state / "work").resolve()
