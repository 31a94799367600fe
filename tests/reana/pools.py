"""The HTCondor lab, made to stand for CERN's pool and for Compute4PUNCH."""

import contextlib
import json
import uuid

from lab.token_login import token_login

ACCESS_TOKEN = "the-pools-own-token"


def amended(name, lab, **settings):
    """Only the node that shares no disk is used."""
    settings = {"poll_interval": 1, "requirements": 'LabNode == "far"'} | settings
    return {"JOB_CONTROLLER_CONFIG_YAML": json.dumps({"backends": {name: settings}})}


@contextlib.contextmanager
def as_cern(lab):
    """Yields the pod's variables and secret files."""
    with lab.kerberos() as kdc:
        variables = {
            "HTCONDOR_HOSTNAME": "127.0.0.1",
            "HTCONDOR_CLUSTER_PORT": str(lab.relay.port),
            "HTCONDOR_HOME_PATH": str(lab.scratch / uuid.uuid4().hex[:8]),
            "CERN_USER": lab.user,
            "CERN_KEYTAB": "my.keytab",
            "KERBEROS_REALM": kdc.realm,
            "KRB5_CONFIG": "/etc/reana/secrets/krb5.conf",
        }
        files = {"my.keytab": kdc.keytab(lab.user).read_bytes(), "krb5.conf": kdc.config.read_bytes()}
        yield variables | amended("htcondorcern", lab), files


@contextlib.contextmanager
def as_compute4punch(lab, folder):
    """Yields the site, and the pod's variables and secret files. The user's secret is not among them."""
    with token_login(lab, folder) as site, lab.oauth_service("helmholtz") as credentials:
        upload = (
            f'[[ $(sha256sum) == "{_digest(lab, site.mytoken)}" ]] || exit 1\n'
            f"mkdir -p {credentials} && cd {credentials} && echo >> uploads\n"
            f"echo {{}} > helmholtz.top; echo {ACCESS_TOKEN} > helmholtz.use"
        )
        with lab.shim("reana_upload_mytoken", upload) as program:
            variables = {
                "C4P_LOGIN_NODE": "127.0.0.1",
                "C4P_LOGIN_NODE_PORT": str(lab.relay.port),
                "C4P_LOGIN_SERVICE": site.service,
                "C4P_SSH_KNOWN_HOSTS": lab.known_hosts.read_text(),
                "C4P_MYTOKEN_UPLOAD_COMMAND": str(program),
                "C4P_REANA_REL_WORKFLOW_PATH": f"reana/{uuid.uuid4().hex[:8]}",
                "C4P_CPU_CORES": "2",
                "C4P_MEMORY_LIMIT": "500",
                "REQUESTS_CA_BUNDLE": "/etc/reana/secrets/authority",
            }
            yield site, variables | amended("compute4punch", lab), {"authority": site.authority.read_bytes()}


def _digest(lab, text):
    return lab.run(["sha256sum"], input=f"{text}\n").stdout.strip()
