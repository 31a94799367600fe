"""Who may use the API, which runs commands."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from flask import Request
from werkzeug.exceptions import Forbidden, Unauthorized

from job_controller.errors import ControllerError

TOKEN_VARIABLE = "JOB_CONTROLLER_TOKEN"
SENDER_UID = "job_controller.sender_uid"
"""A key of the WSGI environment, which `server` fills where it can tell."""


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
