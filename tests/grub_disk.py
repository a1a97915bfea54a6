"""A small disk that boots as Debian's cloud images do: Debian's GRUB, and its cloud kernel.

`python -m tests.grub_disk` builds it. That downloads packages, so the offline tests cannot.
"""

import hashlib
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

GRUB = Path("/usr/lib/grub/i386-pc")
PARTITION_START, SIZE = 1 << 20, 48 << 20
# What grub-mkconfig writes for GRUB_TERMINAL_OUTPUT="gfxterm serial", less the menu's delay.
GRUB_CFG = """
loadfont unicode
set gfxmode=auto
insmod all_video
insmod gfxterm
serial --speed=115200
terminal_output gfxterm serial
set timeout=0
menuentry 'Debian GNU/Linux' {
    insmod all_video
    insmod gzio
    echo 'Loading Linux ...'
    linux /boot/vmlinuz console=tty0 console=ttyS0,115200 quiet
    initrd /boot/initrd
}
"""
MODULES = "evdev button virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci"
MODULES += " virtio_blk"
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /dev /proc
mount -t devtmpfs dev /dev
mount -t proc proc /proc
for module in {MODULES}; do insmod /$module.ko; done
for device in /dev/input/event*; do (head -c 1 $device && poweroff -f) & done
exec sh
"""
RECIPE = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
DISK = Path(__file__).parents[1] / "build" / "grub-disk" / f"{RECIPE}.img"


def build(folder):
    """Its system powers off on the ACPI button, and has a shell on the serial console."""
    debian, root, disk = _unpack_packages(folder), folder / "root", folder / "disk.img"
    shutil.copytree(GRUB, root / "boot/grub/i386-pc")
    (root / "boot/grub/fonts").mkdir()
    shutil.copy("/usr/share/grub/unicode.pf2", root / "boot/grub/fonts")
    (root / "boot/grub/grub.cfg").write_text(GRUB_CFG)
    shutil.copy(next(debian.glob("boot/vmlinuz-*")), root / "boot/vmlinuz")
    (root / "boot/initrd").write_bytes(_initrd(folder / "initrd", debian))

    # What grub-install does, but that wants a block device.
    modules = "biosdisk", "part_msdos", "ext2"
    _run("grub-mkimage", "-Oi386-pc", "-p(hd0,msdos1)/boot/grub", "-o", folder / "core", *modules)
    core = (folder / "core").read_bytes()
    length = SIZE - PARTITION_START
    table = struct.pack("<B3xB3xII48x", 0x80, 0x83, PARTITION_START // 512, length // 512)
    disk.write_bytes((GRUB / "boot.img").read_bytes()[:446] + table + b"\x55\xaa" + core)
    os.truncate(disk, SIZE)
    _run("mkfs.ext4", "-qF", "-d", root, f"-Eoffset={PARTITION_START}", disk, f"{length >> 10}k")
    return disk


def _unpack_packages(folder):
    """Installed, they would change how this computer boots. Its own lists may be out of date."""
    (folder / "lists/partial").mkdir(parents=True)
    apt = "-q", f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"
    _run("apt-get", *apt, "update")
    needs = _run("apt-cache", *apt, "depends", "linux-image-cloud-amd64").decode().split()
    kernel = needs[needs.index("Depends:") + 1]
    _run("apt-get", *apt, "download", kernel, "busybox-static", cwd=folder)
    for package in folder.glob("*.deb"):
        _run("dpkg", "-x", package, folder / "debian")
    return folder / "debian"


def _initrd(folder, debian):
    (folder / "bin").mkdir(parents=True)
    busybox = shutil.copy(next(debian.rglob("bin/busybox")), folder / "bin")
    for module in MODULES.split():
        shutil.copy(next(debian.rglob(f"{module}.ko*")), folder / f"{module}.ko")
    (folder / "init").write_text(INIT)
    (folder / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(folder)) for path in sorted(folder.rglob("*")))
    return _run(busybox, "cpio", "-o", "-H", "newc", input=names.encode(), cwd=folder)


def _run(*command, **options):
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, timeout=600, **options
    ).stdout


if __name__ == "__main__" and not DISK.exists():
    DISK.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.move(build(Path(scratch)), DISK.with_suffix(".part"))
    DISK.with_suffix(".part").rename(DISK)
