"""The benchmarks' Slurm, with accounting and with GPU nodes that are allocated but never start."""

import getpass
import re
import shutil
import socket
import subprocess

from benchmarks.slurm import LIBRARIES, SCHEDULING, UNPACKED, Slurm, unpack
from fabric_jobs.local.ports import LOOPBACK, free_port
from tests.support.processes import Server

GPU_NODES = 64


class AccountedSlurm(Slurm):
    """The partition `all` has the one node that runs jobs, and `gpu` has powered-down nodes of 8 A100s."""

    def __init__(self, folder):
        database_port, port = free_port(), free_port()
        super().__init__(
            folder,
            slots=2,
            scheduling=SCHEDULING["no delays"],
            AccountingStorageType="accounting_storage/slurmdbd",
            AccountingStorageHost=LOOPBACK,
            AccountingStoragePort=port,
            AccountingStoragePass=folder / "munge.socket",
            AccountingStorageTRES="gres/gpu,gres/gpu:a100",
            SelectType="select/cons_tres",
            SelectTypeParameters="CR_CPU_Memory",
            DefMemPerCPU=1,
            GresTypes="gpu",
            MinJobAge=600,
            ResumeProgram=shutil.which("true"),
            SuspendProgram=shutil.which("true"),
            SuspendTime=3600,
            ResumeTimeout=3600,
            SuspendExcNodes="node",
        )
        # The GPU nodes are at a port that is ours, and on which nothing listens.
        self._unanswered = socket.socket()
        self._unanswered.bind((LOOPBACK, 0))
        nowhere = self._unanswered.getsockname()[1]
        with (folder / "slurm.conf").open("a") as settings:
            shape = "CPUs=64 RealMemory=2097152 TmpDisk=2097152 Gres=gpu:a100:8 Features=a100 State=CLOUD"
            for number in range(GPU_NODES):
                print(f"NodeName=gpu{number} NodeAddr={LOOPBACK} Port={nowhere} {shape}", file=settings)
            print(f"PartitionName=gpu Nodes=gpu[0-{GPU_NODES - 1}]", file=settings)
        cards = f"NodeName=gpu[0-{GPU_NODES - 1}] Name=gpu Type=a100 File={folder}/card[0-7]\n"
        (folder / "gres.conf").write_text(cards)
        unpack(("slurmdbd", "mariadb-server-core"))
        self._configure_accounting(database_port, port)
        database = self._create_database(database_port)
        # Its accounting plugin knows that it is in slurmctld only by that name, and crashes under Debian's.
        controller = self.daemons["slurmctld"].command
        (folder / "bin").mkdir()
        (renamed := folder / "bin/slurmctld").symlink_to(controller[0])
        controller[0] = str(renamed)
        self.env["TZ"] = "UTC"
        self.daemons = {
            "munged": self.daemons["munged"],
            "mariadbd": Server(folder / "mariadbd", database, database_port, self.env),
            "slurmdbd": Server(folder / "slurmdbd", [UNPACKED / "usr/sbin/slurmdbd", "-D"], port, self.env),
            **self.daemons,
        }

    def _create_database(self, port):
        """Gives the server's command."""
        (self.folder / "tables/mysql").mkdir(parents=True)
        server = [UNPACKED / "usr/sbin/mariadbd", "--no-defaults", f"--basedir={UNPACKED}/usr"]
        server += [f"--datadir={self.folder}/tables", f"--user={getpass.getuser()}", "--skip-grant-tables"]
        tables = (UNPACKED / "usr/share/mysql/mysql_system_tables.sql").read_bytes()
        subprocess.run([*server, "--bootstrap"], input=b"USE mysql;\n" + tables, env=self.env, check=True)
        return [*server, f"--socket={self.folder}/db.socket", f"--bind-address={LOOPBACK}", f"--port={port}"]

    def _configure_accounting(self, database_port, port):
        settings = {
            "AuthInfo": f"socket={self.folder}/munge.socket",
            "CommunicationParameters": "NoInAddrAny",
            "DbdHost": "localhost",
            "DbdPort": port,
            "SlurmUser": getpass.getuser(),
            "PidFile": self.folder / "slurmdbd.pid",
            "PluginDir": LIBRARIES / "slurm-wlm",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": LOOPBACK,
            "StoragePort": database_port,
        }
        file = self.folder / "slurmdbd.conf"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        file.chmod(0o600)

    def __exit__(self, *failure):
        with self._unanswered:
            super().__exit__(*failure)

    def add_accounts(self, *names):
        accounts = ",".join(names)
        self.call("sacctmgr", "--immediate", "add", "account", accounts)
        self.call("sacctmgr", "--immediate", "add", "user", getpass.getuser(), f"account={accounts}")

    def sbatch(self, script):
        """Gives the job's id."""
        (file := self.folder / "job.sh").write_text(script)
        return self.call("sbatch", "--parsable", str(file)).strip()

    def show(self, job):
        """What `scontrol` says of a job, or of the first task of an array."""
        text = self.call("scontrol", "--oneliner", "show", "job", job).splitlines()[0]
        return dict(re.findall(r"(\S+?)=(\S*)", text))
