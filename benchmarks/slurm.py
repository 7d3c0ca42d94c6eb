"""A one-node Slurm cluster on loopback, all in one folder.

Debian's packages are unpacked, not installed, so no user, service or file of the system is touched.
"""

import getpass
import ipaddress
import os
import re
import shutil
import socket
import subprocess
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil

from fabric_jobs.local.ports import LOOPBACK, free_port
from tests.support.processes import Server
from tests.support.waiting import wait_until

PACKAGES = ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge", "libmunge2")
UNPACKED = Path(__file__).parent.parent / ".tools" / "slurm"
LIBRARIES = UNPACKED / "usr/lib" / (sysconfig.get_config_var("MULTIARCH") or "")
SUBMITTERS = 4

# Slurm's high-throughput guide, but for its kernel settings.
TUNING = {
    "AccountingStorageType": "accounting_storage/none",
    "JobAcctGatherType": "jobacct_gather/none",
    "JobCompType": "jobcomp/none",
    "MaxJobCount": 100_000,
    "MessageTimeout": 60,
    "MinJobAge": 2,
    "PriorityType": "priority/basic",
    "SchedulerType": "sched/builtin",
    "SlurmctldDebug": "error",
    "SlurmdDebug": "error",
}
SCHEDULING = {
    "the guide's sample": "batch_sched_delay=20,partition_job_depth=500,sched_max_job_start=200,"
    "sched_min_interval=2000000",
    "no delays": "batch_sched_delay=0,default_queue_depth=500",
}


class SlurmUnavailableError(Exception):
    """Why Slurm cannot run on this machine."""


def unpack(packages: tuple[str, ...] = PACKAGES) -> None:
    if (done := UNPACKED / f"{packages[0]}.done").exists():
        return
    if not shutil.which("apt-get"):
        raise SlurmUnavailableError("it comes from Debian's packages, and this machine has no apt-get")
    UNPACKED.mkdir(parents=True, exist_ok=True)
    try:
        plan = _output("apt-get", "install", "--simulate", "--no-install-recommends", *packages)
        _output("apt-get", "download", *{*packages, *re.findall(r"^Inst (\S+)", plan, re.M)}, cwd=UNPACKED)
    except subprocess.CalledProcessError as error:
        raise SlurmUnavailableError(f"{error.stderr.strip()} (try `apt-get update`)") from None
    for package in UNPACKED.glob("*.deb"):
        _output("dpkg-deb", "--extract", package, UNPACKED)
        package.unlink()
    done.touch()


def _output(*command, **options) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


class Slurm:
    def __init__(self, folder: Path, slots: int, scheduling: str, **settings: object) -> None:
        # The daemons can be told to bind only to what this machine's name resolves to.
        host = socket.gethostname()
        if not ipaddress.ip_address(address := socket.gethostbyname(host)).is_loopback:
            raise SlurmUnavailableError(f"it would listen on {address}, since {host} resolves to that")
        unpack()
        self.folder = folder
        for name in ("state", "spool", "no-cgroups"):
            (folder / name).mkdir(parents=True)
        self._configure(host.partition(".")[0], address, slots, scheduling, settings)
        self.env = {
            "PATH": os.environ["PATH"],
            "SLURM_CONF": str(folder / "slurm.conf"),
            "LD_LIBRARY_PATH": f"{LIBRARIES}:{LIBRARIES / 'slurm-wlm'}",
        }
        (key := folder / "munge.key").write_bytes(os.urandom(128))
        key.chmod(0o600)
        sbin = UNPACKED / "usr/sbin"
        commands = {
            "munged": [
                *(sbin / "munged", "--foreground", "--force", "--num-threads=10", f"--origin={LOOPBACK}"),
                *(f"--socket={folder}/munge.socket", f"--key-file={key}"),
                *(f"--pid-file={folder}/munge.pid", f"--seed-file={folder}/munge.seed"),
            ],
            "slurmctld": [sbin / "slurmctld-wlm", "-D", "-c"],
            "slurmd": [sbin / "slurmd-wlm", "-D", "-N", "node", "-d", sbin / "slurmstepd-wlm"],
        }
        self.daemons = {name: Server(folder / name, words, env=self.env) for name, words in commands.items()}

    def _configure(self, host: str, address: str, slots: int, scheduling: str, changes: dict) -> None:
        folder, user = self.folder, getpass.getuser()
        settings = TUNING | {
            "ClusterName": "bench",
            "SlurmctldHost": f"{host}({address})",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "SlurmUser": user,
            "SlurmdUser": user,
            "AuthInfo": f"socket={folder}/munge.socket",
            "PluginDir": LIBRARIES / "slurm-wlm",
            "PlugStackConfig": folder / "no-plugins.conf",
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool",
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "slurmd.pid",
            "SlurmctldLogFile": folder / "slurmctld.log",
            "SlurmdLogFile": folder / "slurmd.log",
            "MailProg": shutil.which("true"),
            "ProctrackType": "proctrack/pgid",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "SelectType": "select/cons_res",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "MaxArraySize": 100_000,
            "SchedulerParameters": scheduling,
            "NodeName": f"node NodeHostname={host} NodeAddr={address} CPUs={slots}",
            "PartitionName": "all Nodes=node Default=YES",
        }
        settings |= changes
        (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        # slurmd loads a cgroup plugin even when nothing uses one, so it is pointed at an empty folder.
        (folder / "cgroup.conf").write_text(
            f"CgroupPlugin=cgroup/v1\nCgroupAutomount=no\nCgroupMountpoint={folder}/no-cgroups\n"
        )

    def __enter__(self):
        with ExitStack() as stack:
            for daemon in self.daemons.values():
                stack.enter_context(daemon)
                wait_until((self.folder / "munge.socket").exists, "munged to start")
            wait_until(self._is_idle, "Slurm's node to be idle")
            for name, process in self.processes().items():
                if any(
                    not ipaddress.ip_address(one.laddr.ip).is_loopback for one in process.net_connections()
                ):
                    raise SlurmUnavailableError(f"{name} listened beyond loopback")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, failure, *_):
        with self._stack:
            if failure is None:
                # A job's slurmstepd outlives the daemons, and would try for ever to report to them.
                wait_until(self._is_idle, "Slurm's last job to end")

    def _is_idle(self) -> bool:
        for name, daemon in self.daemons.items():
            if not daemon.alive():
                raise SlurmUnavailableError(f"{name} exited: {daemon.log()[-1000:]}")
        return (
            self.call("sinfo", "--noheader", "--nodes=node", "--partition=all", "--format=%t").strip()
            == "idle"
        )

    def processes(self) -> dict[str, psutil.Process]:
        return {name: psutil.Process(daemon.pid) for name, daemon in self.daemons.items()}

    @property
    def version(self) -> str:
        return self.call("sinfo", "--version").strip()

    def submit(self, script: str, *options: str) -> None:
        self.call("sbatch", "--output=/dev/null", "--time=10", *options, "--wrap", script)

    def run(self, script: str, count: int, *, as_array: bool) -> None:
        """Return once `count` jobs have completed."""
        target = self._finished() + count
        if as_array:
            self.submit(script, f"--array=1-{count}")
        else:
            with ThreadPoolExecutor(SUBMITTERS) as pool:
                list(pool.map(self.submit, [script] * count))
        self.wait_for(target)

    def wait_for(self, completed: int) -> None:
        while self._finished() < completed:
            time.sleep(0.25)  # asking more often would slow it down

    def _finished(self) -> int:
        counts = dict(re.findall(r"Jobs (completed|failed|canceled):\s+(\d+)", self.call("sdiag")))
        if int(counts["failed"]) or int(counts["canceled"]):
            raise SlurmUnavailableError(f"its jobs fail: {self.daemons['slurmd'].log()[-1000:]}")
        return int(counts["completed"])

    def call(self, program: str, *arguments: str) -> str:
        return _output(UNPACKED / "usr/bin" / program, *arguments, env=self.env, cwd=self.folder)
