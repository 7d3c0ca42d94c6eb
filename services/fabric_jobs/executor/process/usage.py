"""What a run's processes use, as seen from their supervisor."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

import psutil

_BLOCK_BYTES = 512


def descendants(leaders: Mapping[int, int], supervisor: int | None = None) -> dict[int, list[psutil.Process]]:
    """By replica, of this process unless another is named. One that leads to no leader is replica 0's."""
    owners: dict[int, int] = {}
    trees = defaultdict(list)
    for process in psutil.Process(supervisor).children(recursive=True):  # parents before their children
        with suppress(psutil.Error, OSError):
            replica = leaders.get(os.getsid(process.pid), owners.get(process.ppid(), 0))
            owners[process.pid] = replica
            trees[replica].append(process)
    return trees


def memory_bytes(processes: list[psutil.Process], limit_bytes: int) -> int:
    """Memory in use. Resident sizes are cheap but count shared pages twice, so they can only acquit."""
    resident = 0
    for process in processes:
        with suppress(psutil.Error):
            resident += process.memory_info().rss
    return resident if resident <= limit_bytes else sum(map(_own_share, processes))


def _own_share(process: psutil.Process) -> int:
    """Its share of the pages that cannot be dropped. A mapped data set is cache, as it is under cgroups."""
    with suppress(OSError, KeyError), open(f"/proc/{process.pid}/smaps_rollup") as file:  # noqa: PTH123
        kibibytes = {line.split()[0]: line.split()[1] for line in file}
        return (int(kibibytes["Pss_Anon:"]) + int(kibibytes["Pss_Shmem:"])) * 1024
    with suppress(psutil.Error):
        return process.memory_full_info().uss
    return 0


def high_water_bytes(processes: list[psutil.Process]) -> int:
    """The most that any one of them has held, leaving out the files that it has mapped."""
    most = 0
    for process in processes:
        with suppress(OSError, KeyError), open(f"/proc/{process.pid}/status", "rb") as file:  # noqa: PTH123
            kibibytes = dict(line.split()[:2] for line in file if line.startswith((b"VmHWM", b"RssFile")))
            most = max(most, (int(kibibytes[b"VmHWM:"]) - int(kibibytes[b"RssFile:"])) * 1024)
    return most


def cpu_seconds(processes: list[psutil.Process]) -> float:
    """With that of the children which they have waited for."""
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def disk_bytes(folder: str) -> int:
    """Disk taken by the files under `folder`. A hard link counts once."""
    total, linked = 0, set()
    for status in files_under(folder):
        if status.st_ino not in linked:
            total += status.st_blocks * _BLOCK_BYTES
            if status.st_nlink > 1:
                linked.add(status.st_ino)
    return total


def files_under(folder: str) -> Iterator[os.stat_result]:
    """Links are not followed. Unlike `os.walk` before Python 3.12, it survives any depth."""
    folders = [folder]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    else:
                        yield entry.stat(follow_symlinks=False)


def being_written(processes: list[psutil.Process]) -> set[str]:
    """The files that they have open for writing."""
    paths: set[str] = set()
    for process in processes:
        with suppress(psutil.Error):
            paths.update(file.path for file in process.open_files() if getattr(file, "mode", "r") != "r")
    return paths
