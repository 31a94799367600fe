"""Who may use the API, which runs commands."""

import hmac
import ipaddress
import re
import socket
import struct
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from flask import Request
from werkzeug.exceptions import Forbidden, Unauthorized

from job_controller.errors import ControllerError

TOKEN_VARIABLE = "JOB_CONTROLLER_TOKEN"
SENDER_UID = "job_controller.sender_uid"
"""A key of the WSGI environment, which `server` fills where it can tell."""

# From <linux/sock_diag.h> and <linux/inet_diag.h>. Unlike /proc/net/tcp, this looks up one socket, at once.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST, _ANY = 4, 20, 1, 2**32 - 1
_QUESTION = struct.Struct("=IHH8x BB2xI 36s4xII")
_ANSWER = struct.Struct("=4xH10x xB62xII")
_ESTABLISHED, _FIN_WAIT_1, _FIN_WAIT_2 = 1, 4, 5


@dataclass(frozen=True, kw_only=True)
class AccessPolicy:
    token: str | None = field(default=None, repr=False)
    """Asked of every request but /health."""
    loopback: bool = True
    """Refuse a Host that is not this machine's, as a web page sends after rebinding its name to 127.0.0.1."""
    account: int | None = None
    """The only uid that is answered."""

    def check(self, request: Request) -> None:
        if self.account is not None and request.environ.get(SENDER_UID) != self.account:
            raise Forbidden(
                "With no token, this server answers only its own account, on this machine and with no proxy. "
                "To let others in, start it with --token-file."
            )
        host = request.headers.get("Host", "localhost")
        if self.loopback and not _is_this_machine(host):
            raise Forbidden(f"The Host {host[:100]!r} is not this machine. Use localhost or 127.0.0.1.")
        if _comes_from_another_site(request, host):
            raise Forbidden("Requests from other web sites are refused. Send no foreign Origin or Referer.")
        if self.token is not None and request.path != "/health":
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), self.token.encode()):
                raise Unauthorized("The token is missing or wrong. Send `Authorization: Bearer TOKEN`.")


def checked_token(text: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]{16,1024}", text.strip()):
        raise ControllerError(
            f"The token in {source} must be 16 to 1024 ASCII characters with no spaces. "
            "`openssl rand -hex 32` makes one."
        )
    return text.strip()


def _is_this_machine(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        # REANA's client has the fixed address 0.0.0.0:5000.
        return name in ("localhost", "0.0.0.0") or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _comes_from_another_site(request: Request, host: str) -> bool:
    # A page's <img> sends no Origin, and GET /shutdown cancels every job.
    if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return True
    # To some addresses, such as 0.0.0.0, a browser does not say who sent it. No page can add a token.
    is_silent = not ("Sec-Fetch-Site" in request.headers or "Authorization" in request.headers)
    if request.path == "/shutdown" and is_silent and request.user_agent.string.startswith("Mozilla/"):
        return True
    sources = [request.headers[name] for name in ("Origin", "Referer") if name in request.headers]
    return not all(f"{source}/".startswith((f"http://{host}/", f"https://{host}/")) for source in sources)


def peer_uid(connection: socket.socket) -> int | None:
    """The account at the other end. None if the peer is on another machine, or has closed its socket."""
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
