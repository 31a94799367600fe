"""What the labs' QEMU guests have in common. The CPU is emulated, so they need neither root nor KVM."""

import shutil
import subprocess
from pathlib import Path

from lab import machine

# A guest whose first process fails panics, and QEMU then exits. The rest spares the emulator work.
KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off apparmor=0 init_on_alloc=0"


def command(
    kernel: Path, initramfs: Path, *, cpus: int, memory: str, forwards: list[str], kernel_options: str = ""
) -> list[str | Path]:
    """The console is on standard output. `forwards` are the only ways into and out of the guest's network."""
    network = ",".join(["user,id=network,restrict=on,ipv6=off", *forwards])
    return [
        machine.program("qemu-system-x86_64"),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-accel", "tcg,thread=multi", "-cpu", "qemu64,+rdrand", "-smp", str(cpus), "-m", memory),
        *("-kernel", kernel, "-initrd", initramfs, "-append", f"{KERNEL_OPTIONS} {kernel_options}"),
        *("-netdev", network, "-device", "virtio-net-pci,netdev=network,romfile="),
    ]


def option_value(path: Path) -> str:
    return str(path).replace(",", ",,")


def write_initramfs(path: Path, system: Path, tree: Path) -> Path:
    """The archive `system`, and then the files in `tree`: the kernel unpacks one archive after another."""
    shutil.copy(system, path)
    names = "".join(f"{file.relative_to(tree)}\n" for file in sorted(tree.rglob("*")))
    with path.open("ab") as output:
        cpio = [machine.program("busybox"), "cpio", "-o", "-H", "newc", "-R", "0:0"]
        subprocess.run(cpio, input=names.encode(), stdout=output, cwd=tree, check=True)
    return path
