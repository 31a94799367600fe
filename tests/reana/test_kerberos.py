"""Logins with a keytab, against MIT's KDC and an sshd that takes nothing but tickets."""

import contextlib
import time
from pathlib import Path

import pytest
from lab import machine
from lab.waiting import wait_until

from job_controller.config.file import parse_config
from job_controller.errors import ControllerError, TransientError
from job_controller_batch.cluster import Cluster


@pytest.fixture
def kdc(lab):
    with lab.kerberos() as started:
        yield started


@pytest.fixture
def connect(lab, kdc):
    with contextlib.ExitStack() as stack:

        def cluster(keytab, name=lab.user, **changes):
            kerberos = {"principal": f"{name}@{kdc.realm}", "keytab": keytab, "config": kdc.config}
            config = parse_config({"backends": {"slurm": lab.backend_config(kerberos=kerberos, **changes)}})
            return stack.enter_context(contextlib.closing(Cluster(config.backends["slurm"], "test")))

        yield cluster


def log_in(cluster):
    cluster.link.openssh.client_command()
    return cluster.link.openssh.environment


def has_valid_ticket(environment):
    return machine.run(["klist", "-s"], env=environment, check=False).returncode == 0


@pytest.mark.parametrize(
    ("host_is_known", "name_in_kerberos"),
    [
        pytest.param(True, "", id="by its key"),
        pytest.param(False, "gate.lab.test", id="by Kerberos alone, under another name"),
        pytest.param(True, "gate.lab.test", id="by its key, under another name", marks=pytest.mark.slow),
        pytest.param(False, "", id="by Kerberos alone", marks=pytest.mark.slow),
    ],
)
def test_reanas_secrets_log_in_and_a_step_runs(on_slurm, lab, kdc, host_is_known, name_in_kerberos):
    if name_in_kerberos:
        for name in ("host/127.0.0.1", "host/localhost"):
            kdc.administer("delprinc", name)
        kdc.administer("addprinc", "-randkey", f"host/{name_in_kerberos}")
        kdc.administer("ktadd", "-k", kdc.environment["KRB5_KTNAME"], f"host/{name_in_kerberos}")
    variables = {
        "SLURM_SSH_KEY": "",
        "SLURM_SSH_USER": "",
        "SLURM_GSS_HOSTNAME": name_in_kerberos,
        "CERN_USER": lab.user,
        "CERN_KEYTAB": "my.keytab",
        "KERBEROS_REALM": kdc.realm,
        "KRB5_CONFIG": str(kdc.config),
    }
    variables |= {} if host_is_known else {"SLURM_SSH_KNOWN_HOSTS": ""}
    pod = on_slurm(variables, {"my.keytab": kdc.keytab(lab.user).read_bytes()})
    (pod.workspace / "input").write_text("there and back")
    pod.run(f"cd {pod.workspace} && cp input output")
    assert (pod.workspace / "output").read_text() == "there and back"
    assert "Accepted gssapi" in (lab.logs / "sshd.log").read_text()


def test_the_ticket_is_private_is_renewed_unasked_and_goes_at_the_end(
    connect, lab, kdc, tmp_path, monkeypatch
):
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{tmp_path}/users-own")
    cluster = connect(kdc.keytab(lab.user, lifetime=6))
    environment, first_expires = log_in(cluster), time.time() + 6
    cache = Path(environment["KRB5CCNAME"].removeprefix("FILE:"))
    assert (cache.stat().st_mode & 0o777, cache.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    wait_until(lambda: time.time() > first_expires + 1 and has_valid_ticket(environment), "a later ticket")
    kdc.administer("modprinc", "-maxlife", "1h", lab.user)
    issued = kdc.tickets_issued()
    wait_until(lambda: kdc.tickets_issued() > issued, "a lasting ticket")

    lab.relay.cut()
    wait_until(lambda: log_in(cluster) and lab.logins() == 2, "a second login")
    cluster.close()
    assert not cache.exists()
    assert not (tmp_path / "users-own").exists()


@pytest.mark.slow
def test_a_forwarded_ticket_is_replaced_by_a_new_login(connect, lab, kdc, tmp_path):
    (tmp_path / "ssh_config").write_text(f"GSSAPIDelegateCredentials yes\n{lab.ssh_config.read_text()}")
    cluster = connect(kdc.keytab(lab.user, lifetime=16), ssh_config=tmp_path / "ssh_config")

    def forwarded():
        with contextlib.suppress(TransientError):
            return cluster.client.run(["bash", "-c", 'cksum <"${KRB5CCNAME#FILE:}"']).output

    first = forwarded()
    assert first
    kdc.administer("modprinc", "-maxlife", "1h", lab.user)
    wait_until(lambda: forwarded() not in (first, None, ""), "another ticket on the cluster")
    assert lab.logins() == 2


@pytest.mark.slow
def test_a_kdc_that_is_down_means_later(connect, lab, kdc):
    cluster = connect(kdc.keytab(lab.user))
    with kdc.stopped(), pytest.raises(TransientError, match=r"Cannot contact any KDC.*Check the network"):
        log_in(cluster)

    def logs_in():
        with contextlib.suppress(TransientError):
            return cluster.layout

    wait_until(logs_in, "a login")


def test_mistakes_are_named_and_not_tried_again(connect, lab, kdc, tmp_path):
    outdated, _, strangers = kdc.keytab(lab.user), kdc.keytab(lab.user), kdc.keytab("stranger")
    leavers = kdc.keytab("leaver")
    kdc.administer("delprinc", "leaver")
    for cluster, words in [
        (connect(tmp_path / "nothing"), "nothing is missing or cannot be read"),
        (connect(outdated), "make a new keytab"),
        (connect(strangers), "whose keys the keytab holds"),
        (connect(leavers, "leaver"), "Check the principal's name and realm"),
        (connect(strangers, "stranger"), "refused the Kerberos ticket of stranger@LAB.TEST"),
    ]:
        with pytest.raises(ControllerError, match=words) as caught:
            log_in(cluster)
        assert not isinstance(caught.value, TransientError)


def test_paramiko_is_refused_in_the_config():
    settings = {"host": "cluster", "transport": "paramiko", "kerberos": {"principal": "a@B", "keytab": "/k"}}
    with pytest.raises(ControllerError, match="paramiko has no Kerberos"):
        parse_config({"backends": {"slurm": {"type": "slurm", **settings}}})
