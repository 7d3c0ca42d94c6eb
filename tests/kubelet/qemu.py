"""QEMU's command line. The CPU is emulated, so it needs neither root nor /dev/kvm."""

import shutil
import tempfile
from pathlib import Path

from tests.kubelet.packages import MULTIARCH, busybox, command_in, host_tools, run

GUEST_FILES = Path(__file__).parent / "guest"
CPUS = 2
MEMORY_MIB = 3072


def guest_file(name):
    return (GUEST_FILES / name).read_text()


def command(kernel, initramfs, *devices):
    """`kernel` is the folder of `disk.kernel()`. There is no network unless `devices` has one."""
    tools = host_tools()
    return [
        *command_in(tools, "usr/bin/qemu-system-x86_64"),
        *("-L", tools / "usr/share/qemu", "-L", tools / "usr/share/seabios"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-accel", "tcg,tb-size=512", "-cpu", "qemu64", "-smp", CPUS, "-m", MEMORY_MIB),
        *("-kernel", kernel / "vmlinuz", "-initrd", initramfs),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off ipv6.disable=1"),
        *("-device", "virtio-rng-pci"),
        *devices,
    ]


def environment(folder):
    tools = host_tools()
    modules = tools / "usr/lib" / MULTIARCH / "qemu"
    return {"PATH": str(busybox().parent), "QEMU_MODULE_DIR": str(modules), "TMPDIR": str(folder)}


def drive(file, *options):
    path = str(file).replace(",", ",,")
    return "-drive", ",".join([f"file={path}", "if=virtio", "format=raw", "cache=unsafe", *options])


def initramfs(folder, kernel, files):
    """`files` has texts by their paths under /guest. Its `main.sh` runs once containerd does."""
    files = {name: guest_file(name) for name in ("runtime.sh", "containerd.toml")} | files
    with tempfile.TemporaryDirectory() as staging:
        root = Path(staging)
        shutil.copytree(kernel / "modules", root / "modules")
        (root / "bin").mkdir()
        shutil.copy(busybox(), root / "bin")
        (root / "init").write_text(guest_file("init.sh"))
        (root / "init").chmod(0o755)
        for name, text in files.items():
            file = root / "files/guest" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        archive = run(busybox(), "cpio", "-o", "-H", "newc", "-R", "0:0", input=names.encode(), cwd=root)
    (folder / "initramfs").write_bytes(archive)
    return folder / "initramfs"
