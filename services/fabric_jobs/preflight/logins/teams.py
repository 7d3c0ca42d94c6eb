"""A team's own logins, in its folder and in its namespace. Each is read every time, so it can rotate."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fabric_jobs.preflight.logins import git
from fabric_jobs.preflight.logins.docker_config import DockerConfig
from fabric_jobs.preflight.outcomes import Unavailable
from fabric_jobs.runtime.settings import StartError
from fabric_schemas.config import Config

if TYPE_CHECKING:
    from fabric_jobs.kube import KubeClient

GIT_SECRET = "fabric-git"
DOCKER_CONFIG = "config.json"

_PULL_SECRET_KEYS = (".dockerconfigjson", ".dockercfg")


class PullSecrets(NamedTuple):
    configs: tuple[DockerConfig, ...] = ()
    faults: tuple[str, ...] = ()
    """Why others could not be used. Like the kubelet, preflight goes on without them."""


class TeamLogins:
    def __init__(self, folder: Path | None = None, cluster: "KubeClient | None" = None) -> None:
        self._folder, self._cluster = folder, cluster

    async def pull_secrets(self, config: Config, team: str) -> PullSecrets:
        """Those of the service account that the team's pods run as."""
        texts: dict[str, bytes | None] = {}
        if text := (await self._in_folder(team, DOCKER_CONFIG)).get(DOCKER_CONFIG):
            texts[f"{team}/{DOCKER_CONFIG}"] = text
        namespace = config.kubernetes.namespace_of(team)
        account = await self._in_cluster("serviceaccounts", config.kubernetes.account_of(team), namespace)
        for name in (each["name"] for each in account.get("imagePullSecrets", ()) if each.get("name")):
            secret = await self._secret(name, namespace)
            texts[f"pull secret {namespace}/{name}"] = next(
                filter(None, map(secret.get, _PULL_SECRET_KEYS)), None
            )
        configs = {name: text and DockerConfig.read(text) for name, text in texts.items()}
        faults = (
            f"{name} is not a Docker config.json"
            if texts[name]
            else f"{name} is missing, or closed to preflight"
            for name, each in configs.items()
            if not each
        )
        return PullSecrets(tuple(each for each in configs.values() if each), tuple(faults))

    async def git_secret(self, config: Config, team: str) -> dict[str, bytes]:
        in_cluster = await self._secret(GIT_SECRET, config.kubernetes.namespace_of(team))
        return in_cluster | await self._in_folder(team, *git.KEYS)

    async def _in_folder(self, team: str, *names: str) -> dict[str, bytes]:
        def read(folder: Path) -> dict[str, bytes]:
            return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}

        try:
            return await asyncio.to_thread(read, self._folder / team) if self._folder else {}
        except OSError as error:
            raise Unavailable(f"the logins of team {team} cannot be read: {error.strerror}") from None

    async def _secret(self, name: str, namespace: str) -> dict[str, bytes]:
        secret = await self._in_cluster("secrets", name, namespace)
        return {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}

    async def _in_cluster(self, plural: str, name: str, namespace: str) -> dict[str, Any]:
        if self._cluster is None:
            return {}
        from fabric_jobs.kube import KubeError, Resource

        try:
            return await self._cluster.get(Resource("v1", plural), name, namespace) or {}
        except KubeError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                return {}
            raise Unavailable(f"the logins in namespace {namespace} cannot be read: {error}") from None


@asynccontextmanager
async def team_logins(
    folder: Path | None, kubeconfig: Path | None, *, in_cluster: bool
) -> AsyncIterator[TeamLogins]:
    if not in_cluster:
        yield TeamLogins(folder)
        return
    # Imported late: the Kubernetes client takes a second to load.
    from fabric_jobs.kube import KubeClient, KubeError

    try:
        client = KubeClient.connect(kubeconfig)
    except KubeError as error:
        raise StartError(f"{error}. Correct FABRIC_KUBECONFIG.") from None
    async with client:
        yield TeamLogins(folder, client)
