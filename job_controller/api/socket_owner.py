"""Asks Linux which account is at the other end of a TCP connection."""

import socket
import struct
from pathlib import Path

# From <linux/sock_diag.h> and <linux/inet_diag.h>. Unlike /proc/net/tcp, this looks up one socket, at once.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST, _ANY = 4, 20, 1, 2**32 - 1
_QUESTION = struct.Struct("=IHH8x BB2xI 36s4xII")
_ANSWER = struct.Struct("=4xH10x xB62xII")
_ESTABLISHED, _FIN_WAIT_1, _FIN_WAIT_2 = 1, 4, 5


def peer_uid(connection: socket.socket) -> int | None:
    """None if that cannot be told: the peer is on another machine, or has closed its socket."""
    try:
        (peer, peer_port), (own, own_port) = connection.getpeername()[:2], connection.getsockname()[:2]
        addresses = (socket.inet_pton(connection.family, each) for each in (peer, own))
        ends = struct.pack("!HH16s16s", peer_port, own_port, *addresses)
        header = (_QUESTION.size, _SOCK_DIAG_BY_FAMILY, _REQUEST)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(
                _QUESTION.pack(*header, connection.family, socket.IPPROTO_TCP, _ANY, ends, _ANY, _ANY)
            )
            kind, state, uid, inode = _ANSWER.unpack_from(kernel.recv(4096))
        connection.getpeername()  # after a reset, the answer could be about the port's next user
        # A closed socket has no inode, and may seem to be root's. Failing all else, a listener is found.
        is_open = kind == _SOCK_DIAG_BY_FAMILY and inode and state in (_ESTABLISHED, _FIN_WAIT_1, _FIN_WAIT_2)
        return int(uid) if is_open and not _stands_for_unmapped(uid) else None
    except (OSError, AttributeError, struct.error):
        return None


def can_tell_owners(address: str) -> bool:
    """Tried on a connection to this process itself."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        with (
            socket.create_server((address, 0), family=family) as listener,
            socket.create_connection(listener.getsockname()[:2], timeout=10) as connection,
            listener.accept()[0],
        ):
            return peer_uid(connection) is not None
    except OSError:
        return False


def _stands_for_unmapped(uid: int) -> bool:
    """In a user namespace, all the accounts outside it appear as one."""
    is_overflow = uid == int(Path("/proc/sys/kernel/overflowuid").read_text())
    return is_overflow and str(_ANY) not in Path("/proc/self/uid_map").read_text().split()
