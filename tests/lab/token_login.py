"""Makes a lab's sshd take access tokens alone, with stand-ins for a mytoken server and for motley_cue."""

import base64
import contextlib
import hashlib
import json
import secrets
import ssl
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from lab import machine
from lab.kubernetes.credentials import Credentials

_SSHD_SETTINGS = {"UsePAM": "yes", "KbdInteractiveAuthentication": "yes", "PubkeyAuthentication": "no"}
Reply = tuple[int, Any]


def jwt(**claims: Any) -> str:
    parts = (json.dumps(part).encode() for part in ({"alg": "ES512"}, claims, secrets.token_hex(16)))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class TokenSite:
    """`replies` replaces the answer to a path. With the status 307, the answer is the new address."""

    def __init__(self, lab: Any, folder: Path, stack: contextlib.ExitStack) -> None:
        self._lab = lab
        self._pam = Path(lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip())
        credentials = Credentials(folder)
        self.authority = credentials.authority
        self.replies: dict[str, Reply] = {}
        self.asked: list[str] = []
        self.access_tokens: list[str] = []
        self.padding = 0
        self.issuer = self._serve(self._as_mytoken_server, credentials, stack)
        self.service = self._serve(self._as_motley_cue, credentials, stack)
        self.mytoken = jwt(iss=self.issuer)
        source = Path(__file__).with_name("pam_access_token.c")
        machine.run([machine.program("gcc"), "-shared", "-fPIC", "-o", self._pam / "module.so", source])
        self.ask_with("Access Token:")

    def ask_with(self, prompt: str) -> None:
        (self._lab.root / "etc/pam.d/sshd").write_text(
            f"auth requisite {self._pam}/module.so {self._pam} [{prompt}]\n"
            + "".join(f"{stage} required pam_permit.so\n" for stage in ("auth", "account", "session"))
        )

    def heard_by_sshd(self) -> list[str]:
        return self._lab.run(["cat", self._pam / "heard"], check=False).stdout.splitlines()

    def _as_mytoken_server(self, path: str, bearer: str, body: Any) -> Reply:
        if path == "/.well-known/mytoken-configuration":
            return 200, {"access_token_endpoint": f"{self.issuer}/api/v0/token/access"}
        if path != "/api/v0/token/access" or body != {"grant_type": "mytoken", "mytoken": self.mytoken}:
            return 401, {"error": "invalid_token", "error_description": f"not known: {body}"}
        self.access_tokens.append(jwt(sub="ada", groups="x" * self.padding))
        return 200, {"access_token": self.access_tokens[-1], "token_type": "Bearer"}

    def _as_motley_cue(self, path: str, bearer: str, body: Any) -> Reply:
        if bearer not in self.access_tokens:
            return 401, {"detail": "No valid authentication found"}
        if path == "/user/deploy":
            (self._pam / "valid").write_text(bearer)
            return 200, {"state": "deployed", "message": "", "credentials": {"ssh_user": self._lab.user}}
        if path == "/user/generate_otp":
            (self._pam / "valid").write_text(hashlib.sha512(bearer.encode()).hexdigest())
            return 200, {"supported": True, "successful": True}
        return 404, {"detail": "Not Found"}

    def _serve(
        self, answer: Callable[[str, str, Any], Reply], credentials: Credentials, stack: contextlib.ExitStack
    ) -> str:
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                site.asked.append(self.path)
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
                status, reply = site.replies.get(self.path) or answer(self.path, bearer, body)
                self.send_response(status)
                if status == 307:
                    self.send_header("Location", reply)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def do_POST(self) -> None:
                self.do_GET()

            def log_message(self, *_: Any) -> None:
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(credentials.certificate, credentials.key)
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"https://127.0.0.1:{server.server_port}"


@contextlib.contextmanager
def token_login(lab: Any, folder: Path) -> Iterator[TokenSite]:
    """`folder` must not exist yet."""
    with contextlib.ExitStack() as stack:
        site = TokenSite(lab, folder, stack)
        stack.enter_context(lab.sshd_settings(_SSHD_SETTINGS))
        yield site
