"""The login of Compute4PUNCH: a lasting mytoken buys an access token, with which sshd lets us in.

The mytoken's issuer gives the access token. The login node's service, motley_cue, gives the account.
libmytoken is not used, since it has no time-outs and follows redirects with the token.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import urljoin

from job_controller.toolkit import os_errors_as
from job_controller_batch import shell_files
from job_controller_batch.link.settings import MytokenSettings
from job_controller_batch.link.target import Target
from job_controller_batch.link.transport import LinkDown, LoginRefused

# ssh cuts a longer answer short.
_LONGEST_ANSWER = 1023
_LONGEST_TOKEN = 1 << 16
_LONGEST_REPLY = 1 << 20
_JWT = re.compile(r"[\w-]+\.([\w-]+)\.[\w-]*", re.ASCII)
_ACCESS_TOKEN = re.compile(rf"[!-~]{{1,{_LONGEST_TOKEN}}}")
_ACCOUNT = re.compile(r"\w[\w.@-]{0,255}", re.ASCII)
_TOKEN_LIKE = re.compile(r"eyJ[\w.-]+|[\w-]{40,}", re.ASCII)
_NEW_MYTOKEN = "Make a new mytoken that may get access tokens, and store it (under REANA: as HELMHOLTZ_TOP)."
_ASK_THE_SITE = "Ask the site whether your account may use it."
_SSH_OPTIONS = ("BatchMode=no", "PreferredAuthentications=keyboard-interactive", "NumberOfPasswordPrompts=1")


class Mytoken:
    def __init__(self, settings: MytokenSettings, target: Target, timeout: float) -> None:
        self._file = settings.file
        self._named_service = settings.service
        self._target = target
        self._timeout = timeout
        self._account = ""

    def text(self) -> str:
        """Read at each use, so that a replaced file takes effect."""
        problem, cure = f"Cannot read the mytoken in {self._file}", "Check its name and mode."
        with os_errors_as(problem, cure, LoginRefused), self._file.open("rb") as file:
            return file.read(_LONGEST_TOKEN).decode("utf-8-sig", "replace").strip()

    def account(self) -> str:
        return self._account or self._deploy(self._access_token())

    @contextmanager
    def credentials(self, private_folder: Path) -> Iterator[tuple[list[str], dict[str, str]]]:
        """The options, which must come before all others, and the variables with which one ssh logs in.

        Each login gets a new access token. It is in a file of mode 0600 until the block ends.
        """
        token = self._access_token()
        account = self._deploy(token)
        answer = token if len(token) <= _LONGEST_ANSWER else self._one_time_password(token)
        with NamedTemporaryFile("w", prefix="answer-", dir=private_folder) as file:
            print(answer, file=file, flush=True)
            variables = {
                "SSH_ASKPASS": shell_files.path("controller/answer_prompt.sh"),
                "SSH_ASKPASS_REQUIRE": "force",
                "JOB_CONTROLLER_ANSWER_FILE": file.name,
            }
            yield [*(f"-o{option}" for option in _SSH_OPTIONS), f"-l{account}"], variables

    @property
    def _service(self) -> str:
        if self._named_service:
            return self._named_service.rstrip("/")
        name = self._target.value("hostname")
        return f"https://[{name}]" if ":" in name else f"https://{name}"

    def _access_token(self) -> str:
        mytoken = self.text()
        directory = urljoin(_issuer(mytoken), "/.well-known/mytoken-configuration")
        endpoint = self._ask(directory, _NEW_MYTOKEN).get("access_token_endpoint")
        if not _is_https(endpoint):
            raise LoginRefused(f"{directory} names no HTTPS address for access tokens. {_NEW_MYTOKEN}")
        reply = self._ask(str(endpoint), _NEW_MYTOKEN, body={"grant_type": "mytoken", "mytoken": mytoken})
        token = reply.get("access_token")
        if not (isinstance(token, str) and _ACCESS_TOKEN.fullmatch(token)):
            raise LoginRefused(f"{endpoint} gave no access token. {_NEW_MYTOKEN}")
        return token

    def _deploy(self, token: str) -> str:
        """The service makes the account at its first use."""
        reply = self._ask(f"{self._service}/user/deploy", _ASK_THE_SITE, bearer=token)
        match reply:
            case {"credentials": {"ssh_user": str(account)}} if _ACCOUNT.fullmatch(account):
                self._account = account
                return account
        raise LoginRefused(f"{self._service} names no account: {_words(reply, token)}. {_ASK_THE_SITE}")

    def _one_time_password(self, token: str) -> str:
        """Once asked to, the service takes the token's SHA-512 in its place, for one login."""
        cure = (
            f"The access token has {len(token)} characters, and ssh can send {_LONGEST_ANSWER}. Restrict the "
            "mytoken to fewer scopes, or ask the site to switch on motley_cue's use_otp."
        )
        if not self._ask(f"{self._service}/user/generate_otp", cure, bearer=token).get("successful"):
            raise LoginRefused(f"{self._service} gives no one-time password. {cure}")
        return hashlib.sha512(token.encode()).hexdigest()

    def _ask(
        self, url: str, cure: str, *, bearer: str = "", body: dict[str, str] | None = None
    ) -> dict[str, Any]:
        import requests  # late: it is slow, and few sites need it

        def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
            """As `auth`, or an entry in ~/.netrc would replace the header."""
            request.headers.update({"Authorization": f"Bearer {bearer}"} if bearer else {})
            return request

        try:
            with requests.request(
                "POST" if body else "GET",
                url,
                json=body,
                auth=authorise,
                timeout=self._timeout,
                allow_redirects=False,
                stream=True,
            ) as response:
                status, reply = response.status_code, _json_object(_head(response.iter_content(1 << 14)))
        except ValueError:
            raise LoginRefused(f"{url} is no valid address. {cure}") from None
        except OSError as error:  # as all of requests' errors are
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise LoginRefused(
                    f"The certificate of {url} cannot be verified. If the site has an authority of its own, "
                    "name that one's file in REQUESTS_CA_BUNDLE."
                ) from None
            raise LinkDown(f"Cannot reach {url}: {type(error).__name__}. Check the network.") from None
        if status == 200 and reply:
            return reply
        words = _words(reply, bearer or (body or {}).get("mytoken", ""))
        if status in (200, 408, 429) or status >= 500:
            raise LinkDown(f"{url} is out of order ({status}): {words}. If that lasts, tell its site.")
        raise LoginRefused(f"{url} refused the login ({status}): {words}. {cure}")


def without_tokens(text: str, token: str) -> str:
    """For what other programs say, who may quote what they were sent."""
    return _TOKEN_LIKE.sub("[token]", text.replace(token, "[token]") if token else text)


def _issuer(mytoken: str) -> str:
    claims = {}
    if parts := _JWT.fullmatch(mytoken):
        with suppress(ValueError):
            claims = _json_object(base64.urlsafe_b64decode(parts[1] + "=="))
    if not _is_https(claims.get("iss")):
        raise LoginRefused(
            f"The mytoken is no JWT that names an HTTPS server. A short token does not work. {_NEW_MYTOKEN}"
        )
    return str(claims["iss"])


def _is_https(url: object) -> bool:
    return isinstance(url, str) and bool(re.fullmatch(r"https://\w[\w.:-]*(/[!-~]*)?", url, re.ASCII))


def _head(pieces: Iterator[bytes]) -> bytes:
    data = b""
    while len(data) < _LONGEST_REPLY and (piece := next(pieces, b"")):
        data += piece
    return data


def _json_object(data: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _words(reply: dict[str, Any], token: str) -> str:
    keys = ("error", "error_description", "detail", "state", "message")
    said = ": ".join(str(reply[key]) for key in keys if reply.get(key))
    return " ".join(without_tokens(said, token).split())[:300].rstrip(".") or "no reason given"
