"""A Kerberos ticket from a keytab, in a cache of its own, and replaced when half its life is over."""

import logging
import os
import re
import subprocess
import threading
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

from job_controller.backend import ControllerError
from job_controller.toolkit import RepeatLog
from job_controller_batch.link.children import run_briefly
from job_controller_batch.link.settings import KerberosSettings
from job_controller_batch.link.transport import LinkDown, LoginRefused

_TIME = r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d"
_LISTED_TICKET = re.compile(rf"{_TIME} +({_TIME}) +krbtgt/")
# For a klist that prints its times in another way than MIT's.
_ASSUMED_LIFETIME = 3600
_LONGEST_PAUSE = 60
_KDC_IS_DOWN = re.compile("Cannot contact any KDC|unable to reach any KDC|temporarily unavailable")
_CURES = {
    "not found in Kerberos database": "Check the principal's name and realm.",
    "no suitable keys": "See with `klist -k` whose keys the keytab holds.",
    "Cannot find KDC": "Check the realm, and name its KDC in krb5.conf or in DNS.",
    "Clock skew": "Set this machine's clock.",
    "revoked|expired": "Ask the site to unlock the account.",
}
_USUAL_CURE = "If the password has changed, make a new keytab."

logger = logging.getLogger(__name__)


class Ticket:
    """A connection needs it to log in, and again whenever it exchanges keys through Kerberos."""

    def __init__(self, settings: KerberosSettings, timeout: float) -> None:
        self.principal = settings.principal
        self._settings = settings
        self._timeout = timeout
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._cache: Path | None = None
        self._renew_at = self.expires_at = 0.0

    def environment(self, private_folder: Path) -> dict[str, str]:
        """Variables under which ssh finds a valid ticket. Raises LinkDown or LoginRefused."""
        with self._lock:
            if self._closed.is_set():
                raise LinkDown("The controller is closing.")
            cache = self._cache or private_folder / f"ticket-{uuid.uuid4().hex[:12]}"
            if time.time() >= self._renew_at or not cache.exists():
                try:
                    self._fetch(cache)
                except ControllerError:
                    if time.time() >= self.expires_at or not cache.exists():
                        raise
            if self._cache is None:
                self._cache = cache
                threading.Thread(target=self._keep_fresh, args=(cache,), name="ticket", daemon=True).start()
        return self._variables(cache)

    def close(self) -> None:
        self._closed.set()
        if self._cache:
            self._cache.unlink(missing_ok=True)

    def _keep_fresh(self, cache: Path) -> None:
        problems = RepeatLog(logger, "Kerberos")
        pause = 0.0
        # Short waits, since they do not count the time that a machine is suspended.
        while not self._closed.wait(max(pause, min(self._renew_at - time.time(), _LONGEST_PAUSE))):
            try:
                with self._lock:
                    if time.time() >= self._renew_at:
                        self._fetch(cache)
            except ControllerError as error:
                problems.failed(str(error))
                # Trying a refused key again and again would get the account locked.
                pause = 900 if isinstance(error, LoginRefused) else min(2 * pause + 1, _LONGEST_PAUSE)
            else:
                problems.worked()
                pause = 0

    def _fetch(self, cache: Path) -> None:
        keytab = self._settings.keytab
        if not os.access(keytab, os.R_OK):
            raise LoginRefused(f"The keytab {keytab} is missing or cannot be read. Check its name and mode.")
        # kinit empties its cache first, and ssh may be reading.
        draft = cache.with_suffix(".new")
        try:
            answer = self._run(draft, "kinit", "-k", "-t", f"FILE:{keytab}", self.principal)
            if answer.returncode:
                raise self._explain(answer.stderr)
            expires_at = _expiry(self._run(draft, "klist").stdout)
            draft.replace(cache)
            self.expires_at, self._renew_at = expires_at, time.time() + max(1, (expires_at - time.time()) / 2)
        finally:
            draft.unlink(missing_ok=True)
            if self._closed.is_set():
                cache.unlink(missing_ok=True)

    def _run(self, cache: Path, *command: str) -> subprocess.CompletedProcess[str]:
        try:
            return run_briefly(command, self._timeout, **self._variables(cache), LC_ALL="C", TZ="UTC")
        except FileNotFoundError:
            raise LoginRefused(
                f"{command[0]} is not on this machine. Install Kerberos's client: krb5-user on Debian."
            ) from None
        except subprocess.TimeoutExpired:
            raise self._explain("Cannot contact any KDC in time") from None

    def _variables(self, cache: Path) -> dict[str, str]:
        config = {"KRB5_CONFIG": str(self._settings.config)} if self._settings.config else {}
        return {"KRB5CCNAME": f"FILE:{cache}", **config}

    def _explain(self, errors: str) -> ControllerError:
        said = errors.strip().removeprefix("kinit: ").removesuffix(" while getting initial credentials")
        problem = f"Cannot get a Kerberos ticket for {self.principal} with {self._settings.keytab}: {said}."
        if _KDC_IS_DOWN.search(said):
            return LinkDown(f"{problem} Check the network, and the realm's KDC in krb5.conf.")
        cure = next((cure for sign, cure in _CURES.items() if re.search(sign, said)), _USUAL_CURE)
        return LoginRefused(f"{problem} {cure}")


def _expiry(listing: str) -> float:
    if found := _LISTED_TICKET.search(listing):
        return datetime.strptime(found[1], "%m/%d/%y %H:%M:%S").replace(tzinfo=UTC).timestamp()
    return time.time() + _ASSUMED_LIFETIME
