"""The containers that make a step's Kerberos ticket, VOMS proxy and Rucio config from its secrets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from job_controller.backend import ControllerError, Secrets
from job_controller_kubernetes.containers import Mount
from job_controller_kubernetes.options import StepOptions
from job_controller_kubernetes.settings import KubernetesSettings


@dataclass(frozen=True)
class Helper:
    name: str
    image: str
    script: str
    arguments: Sequence[str] = ()
    stays: bool = False
    """Runs beside the step, not before it."""


@dataclass(frozen=True)
class Credential:
    """The step and the helpers share the mounts and the variables."""

    helpers: Sequence[Helper] = ()
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    warning: str = ""


def credentials(
    options: StepOptions, secrets: Secrets, uid: int, settings: KubernetesSettings
) -> list[Credential]:
    wanted = []
    if options.kerberos:
        wanted.append(_kerberos(secrets, uid, settings))
    if options.voms_proxy:
        wanted.append(_voms_proxy(secrets, settings))
    if options.rucio:
        wanted.append(_rucio(secrets, settings))
    return wanted


def _kerberos(secrets: Secrets, uid: int, settings: KubernetesSettings) -> Credential:
    if missing := _missing(secrets, ["CERN_USER", "CERN_KEYTAB"]) or _missing_file(secrets, "CERN_KEYTAB"):
        raise ControllerError(f"The step asks for Kerberos, and lacks {missing}. Add that to your secrets.")
    mounts = [Mount("krb5-cache", {"emptyDir": {}}, "/krb5_cache")]
    if settings.kerberos_config_map:
        source = {"configMap": {"name": settings.kerberos_config_map}}
        mounts.append(Mount("krb5-conf", source, "/etc/krb5.conf", {"subPath": "krb5.conf"}))
    image, realm = settings.kerberos_image, settings.kerberos_realm
    helpers = [
        Helper("krb5-init", image, "kerberos.sh", [realm, "once"]),
        Helper("krb5-renew", image, "kerberos.sh", [realm, "renew"], stays=True),
    ]
    return Credential(helpers, mounts, {"KRB5CCNAME": f"/krb5_cache/krb5_{uid}"})


def _voms_proxy(secrets: Secrets, settings: KubernetesSettings) -> Credential:
    if secrets.env.get("VOMSPROXY_FILE"):
        missing = _missing_file(secrets, "VOMSPROXY_FILE")
    else:
        missing = _missing(secrets, ["VOMSPROXY_PASS", "VONAME"], ["userkey.pem", "usercert.pem"])
    if missing:
        return _without("a VOMS proxy", missing)
    return Credential(
        [Helper("voms-proxy", settings.voms_proxy_image, "voms_proxy.sh")],
        [Mount("voms-proxy-cache", {"emptyDir": {}}, "/vomsproxy_cache")],
        {"X509_USER_PROXY": "/vomsproxy_cache/x509up_proxy"},
    )


def _rucio(secrets: Secrets, settings: KubernetesSettings) -> Credential:
    if missing := _missing(secrets, ["VONAME", "RUCIO_USERNAME"]):
        return _without("a Rucio config", missing)
    return Credential(
        [Helper("reana-auth-rucio", settings.rucio_image, "rucio.sh")],
        [Mount("rucio-cache", {"emptyDir": {}}, "/rucio_cache")],
        {"RUCIO_CONFIG": "/rucio_cache/rucio.cfg"},
    )


def _without(what: str, missing: str) -> Credential:
    """REANA starts such a step all the same, and workflows may rely on that."""
    return Credential(warning=f"The step runs without {what}: it lacks {missing}. Add that to your secrets.")


def _missing(secrets: Secrets, variables: Sequence[str], files: Sequence[str] = ()) -> str:
    lacking = [f"the variable {name}" for name in variables if not secrets.env.get(name)]
    return " and ".join(lacking + [f"the file {name}" for name in files if name not in secrets.files])


def _missing_file(secrets: Secrets, variable: str) -> str:
    return "" if secrets.env[variable] in secrets.files else f"the file that {variable} names"
