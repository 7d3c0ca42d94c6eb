"""The guest's kernel, and its disk, on which the big layers of the images are already unpacked."""

import re
import shutil
import tempfile
from pathlib import Path

from tests.kubelet import images, packages, qemu
from tests.kubelet.cache import cached
from tests.kubelet.layers import GROUP, PASSWD
from tests.kubelet.packages import command_in, host_tools, run, unpack, with_dependencies

MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "virtio-rng", "overlay", "bridge", "veth")
PACKAGES = ("containerd", "runc", "containernetworking-plugins", "busybox-static", "mount")
IMPORT_DEADLINE_S = 1800


def kernel():
    return _kernel(MODULES)


def disk():
    root = _root(PACKAGES, packages.conda_programs())
    return _disk(root, kernel(), images.preloaded()) / "disk.ext4"


@cached
def _kernel(folder, modules):
    needed = with_dependencies("linux-image-cloud-amd64")
    with tempfile.TemporaryDirectory() as staging:
        root = Path(staging)
        unpack([name for name in needed if re.match(r"linux-image-\d", name)], root)
        shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "vmlinuz")
        available = {_module_name(file.stem): file for file in root.rglob("*.ko")}
        (folder / "modules").mkdir()
        for number, file in enumerate(dict.fromkeys(_in_loading_order(modules, available))):
            shutil.copy(file, folder / "modules" / f"{number:02}-{file.name}")


def _in_loading_order(names, available):
    for name in names:
        file = available[_module_name(name)]
        depends = re.search(rb"\0depends=([^\0]*)", file.read_bytes())[1].decode()
        yield from _in_loading_order(filter(None, depends.split(",")), available)
        yield file


def _module_name(text):
    return text.replace("-", "_")


@cached
def _root(folder, debian, conda_programs):
    unpack(with_dependencies(*debian), folder)
    for name in ("dev", "usr/local/bin"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for file in conda_programs:
        shutil.copy(file, folder / "usr/local/bin")
    # They are set-uid, and would belong to whoever built the disk.
    for name in ("mount", "umount"):
        (folder / "bin" / name).chmod(0o755)
    (folder / "etc/passwd").write_text(PASSWD)
    (folder / "etc/group").write_text(GROUP)
    (folder / "etc/resolv.conf").touch()


@cached
def _disk(folder, root, kernel_folder, preloaded):
    """Unpacking is slow in the guest. Done once here, a later pull skips every layer that it finds."""
    file = folder / "disk.ext4"
    mke2fs = command_in(host_tools(), "sbin/mke2fs")
    run(*mke2fs, "-q", "-t", "ext4", "-O", "^has_journal,^metadata_csum", "-d", root, file, "16G")
    with tempfile.TemporaryDirectory() as name:
        staging = Path(name)
        archive = images.write_archive(staging / "images.tar", preloaded)
        initramfs = qemu.initramfs(staging, kernel_folder, {"main.sh": qemu.guest_file("import-images.sh")})
        command = qemu.command(kernel_folder, initramfs, *qemu.drive(file), *qemu.drive(archive))
        console = run(*command, env=qemu.environment(staging), input=b"", timeout=IMPORT_DEADLINE_S)
    assert b"The images are imported" in console, console[-3000:].decode(errors="replace")


if __name__ == "__main__":
    disk()
