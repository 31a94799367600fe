"""From REANA's variables to a config. Nothing here makes a backend, so no host is ever looked up."""

import json
from pathlib import Path

import pytest
from reana.pod import GIVEN

from job_controller.core.jobs import JobSpec
from job_controller.errors import ControllerError
from job_controller.reana.configuration import configure
from job_controller.reana.rules import JobRules
from job_controller.reana.variables import Variables

KEYTAB = {"CERN_USER": "ada", "CERN_KEYTAB": "ada.keytab"}
CERN = {"HTCONDOR_HOSTNAME": "submit.test", **KEYTAB}
PUNCH = {"HELMHOLTZ_TOP": "my-token", "C4P_SSH_KNOWN_HOSTS": "key"}


@pytest.fixture
def configured(tmp_path):
    return lambda **given: configure(Variables(GIVEN | given), tmp_path, Path("/etc/reana/secrets"))


def test_every_variable_for_kubernetes_arrives(configured):
    config = configured(
        REANA_COMPONENT_PREFIX="site",
        REANA_RUNTIME_KUBERNETES_NAMESPACE="",
        REANA_INFRASTRUCTURE_KUBERNETES_NAMESPACE="infrastructure",
        REANA_STORAGE_BACKEND="network",
        WORKSPACE_PATHS='["/var/reana:/var/reana", "/on/node:/in/pod"]',
        REANA_JOB_HOSTPATH_MOUNTS='[{"name": "a", "hostPath": "/a"}, {"hostPath": "/b", "mountPath": "/c"}]',
        K8S_CERN_EOS_AVAILABLE="True",
        IMAGE_PULL_SECRETS="one,two",
        KUEUE_ENABLED="True",
        REANA_RUNTIME_JOBS_KUBERNETES_NODE_LABEL="reana.io/system=runtimejobs",
        REANA_RUNTIME_KUBERNETES_KEEP_ALIVE_JOBS_WITH_STATUSES="failed,stopped",
        REANA_KUBERNETES_JOBS_MIN_USER_UID="0",
        REANA_KUBERNETES_JOBS_CPU_REQUEST="250m",
        REANA_KUBERNETES_JOBS_MAX_USER_MEMORY_REQUEST="2Gi",
        DASK_SCHEDULER_URI="dask:8786",
        KRB5_CONTAINER_IMAGE="krb5:1",
    ).config
    expected = {
        "namespace": "infrastructure",
        "name_prefix": "site-run-job",
        "workspace_volumes": [
            {"path": "/var/reana", "claim": "site-shared-persistent-volume"},
            {"path": "/in/pod", "host_path": "/on/node"},
        ],
        "host_mounts": [
            {"host_path": "/a", "mount_path": "/a", "read_only": False},
            {"host_path": "/b", "mount_path": "/c", "read_only": False},
        ],
        "eos": True,
        "cvmfs_claim": "site-cvmfs",
        "image_pull_secrets": ["one", "two"],
        "kueue_queue": "local-queue-job",
        "node_selector": {"reana.io/system": "runtimejobs"},
        "keep_statuses": ["failed"],
        "uid": 1000,
        "gid": 0,
        "min_uid": 0,
        "resources": {"cpu_request": "250m", "memory_limit": "4Gi"},
        "max_resources": {"memory_request": "2Gi"},
        "timeout": 604800,
        "max_timeout": 1209600,
        "env": {"DASK_SCHEDULER_URI": "dask:8786"},
        "kerberos_config_map": "site-krb5-conf",
        "kerberos_image": "krb5:1",
    }
    assert config.backends["kubernetes"].model_dump(include=set(expected), exclude_none=True) == expected
    assert config.workspace_roots == [Path("/var/reana"), Path("/in/pod")]


def test_an_empty_variable_counts_as_unset(tmp_path):
    asked = []

    class AllEmpty(dict):
        def get(self, name, default):
            asked.append(name)
            return ""

    assert configure(Variables(AllEmpty()), tmp_path, tmp_path) == configure(
        Variables({}), tmp_path, tmp_path
    )
    assert "WORKSPACE_PATHS" in asked


def test_slurm_has_reanas_defaults(configured):
    slurm = configured(SLURM_HOSTNAME="", **KEYTAB).config.backends["slurm"]
    assert (slurm.host, slurm.partition, slurm.time) == ("ada@hpc-batch.cern.ch:22", "photon", "60")
    assert (slurm.kerberos.principal, str(slurm.kerberos.keytab)) == (
        "ada@CERN.CH",
        "/etc/reana/secrets/ada.keytab",
    )


def test_another_site_has_its_own(configured):
    slurm = configured(
        SLURM_HOSTNAME="login.test", SLURM_HOME_PATH="/scratch/$USER", SLURM_SSH_AUTH_TIMEOUT="90", **KEYTAB
    ).config.backends["slurm"]
    assert (slurm.partition, slurm.remote_root, slurm.link_timeout) == (
        None,
        "/scratch/$USER/.job-controller",
        90,
    )


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "nothing to log in to the Slurm cluster with"),
        ({"SLURM_SSH_KEY": "absent"}, "/etc/reana/secrets/absent, which SLURM_SSH_KEY names"),
        ({"SLURM_SSH_KEY": __file__}, "Set SLURM_SSH_KNOWN_HOSTS"),
        ({"SLURM_JOB_TIMELIMIT": "soon", **KEYTAB}, "time cannot be 'soon'"),
        ({"SLURM_GSS_HOSTNAME": "gate\nPort 1", **KEYTAB}, "SLURM_GSS_HOSTNAME cannot be"),
        ({"COMPUTE_BACKENDS": "kubernetes,htcondorcern", **KEYTAB}, "'slurmcern' is not enabled"),
    ],
)
def test_a_slurm_that_cannot_be_used_leaves_kubernetes_working(configured, monkeypatch, given, words):
    monkeypatch.setattr("job_controller.reana.batch_sites._SYSTEMS_KNOWN_HOSTS", Path("/no/such/file"))
    rules = JobRules(Variables(GIVEN), configured(**given))
    assert rules.review(JobSpec(name="", workspace="/w", image="i", command="")) == []
    with pytest.raises(ControllerError, match=words):
        rules.review(JobSpec(name="", workspace="/w", image="i", command="", backend="slurmcern"))


def step_for(backend, **options):
    return JobSpec(name="", workspace="/w", image="i", command="", backend=backend, options=options)


def test_the_pools_have_reanas_defaults(configured):
    backends = configured(C4P_LOGIN_NODE="", **CERN, **PUNCH).config.backends
    cern, punch = backends["htcondorcern"], backends["compute4punch"]
    assert (cern.host, cern.kerberos.principal, cern.time) == ("ada@submit.test:22", "ada@CERN.CH", "60")
    assert (punch.host, punch.kerberos, punch.time) == ("c4p-login.gridka.de:22", None, None)
    assert (punch.cpus, punch.memory, punch.remote_root) == (8, "20000", "~/reana/workflows/.job-controller")
    assert (punch.mytoken.service, punch.mytoken.upload_command) == (
        None,
        "/usr/local/bin/reana_upload_mytoken",
    )
    assert (punch.mytoken.file.read_text(), punch.mytoken.file.stat().st_mode & 0o777) == ("my-token", 0o600)
    assert (
        "GSSAPIDelegate" in cern.ssh_config.read_text()
        and "GSSAPIDelegate" not in punch.ssh_config.read_text()
    )


def test_the_admins_options_and_rules_add_to_a_pools_own(configured):
    own = {"options": ["+Project = 1"], "rules": [{"match": "fit", "cpus": 2}]}
    punch = configured(
        JOB_CONTROLLER_CONFIG_YAML=json.dumps({"backends": {"compute4punch": own}}),
        C4P_ADDITIONAL_REQUIREMENTS="HasCvmfs",
        C4P_SSH_BANNER_TIMEOUT="90",
        **PUNCH,
    ).config.backends["compute4punch"]
    assert (punch.options, punch.link_timeout) == (("use_oauth_services=helmholtz", "+Project=1"), 90)
    assert [(rule.requirements, rule.cpus) for rule in punch.rules] == [("HasCvmfs", None), (None, 2)]


@pytest.mark.parametrize(
    ("backend", "given", "words"),
    [
        ("htcondorcern", PUNCH | KEYTAB, "set HTCONDOR_HOSTNAME"),
        ("HTCondorCERN", PUNCH | {"HTCONDOR_HOSTNAME": "submit.test"}, "set HTCONDOR_SSH_KEY"),
        ("compute4punch", CERN, "--env HELMHOLTZ_TOP"),
        ("compute4punch", CERN | {"HELMHOLTZ_TOP": "my-token"}, "Set C4P_SSH_KNOWN_HOSTS"),
        ("compute4punch", CERN | PUNCH | {"C4P_CPU_CORES": "many"}, "cpus cannot be 'many'"),
        ("compute4punch", CERN | PUNCH | {"COMPUTE_BACKENDS": "htcondorcern"}, "is not enabled"),
    ],
)
def test_a_step_does_not_slip_to_the_other_pool(configured, monkeypatch, backend, given, words):
    monkeypatch.setattr("job_controller.reana.batch_sites._SYSTEMS_KNOWN_HOSTS", Path("/no/such/file"))
    configuration = configured(**given)
    assert [each.type for each in configuration.config.backends.values()].count("htcondor") == 1
    with pytest.raises(ControllerError, match=words):
        JobRules(Variables(GIVEN), configuration).review(step_for(backend))


def test_each_pool_reads_its_own_fields(configured):
    rules = JobRules(Variables(GIVEN), configured(**CERN, **PUNCH))
    both = {"htcondor_request_cpus": "2", "c4p_cpu_cores": "3", "kubernetes_cpu_request": "4"}
    assert both.keys() - rules.amend(step_for("htcondorcern", **both)).options.keys() == {"c4p_cpu_cores"}
    assert both.keys() - rules.amend(step_for("compute4punch", **both)).options.keys() == {
        "htcondor_request_cpus"
    }


@pytest.mark.parametrize(("name", "for_punch"), [("pool", "pool"), ("htcondorcern", "compute4punch")])
def test_a_whole_entry_replaces_both_pools_unless_it_is_named_like_one(configured, name, for_punch):
    own = json.dumps({"backends": {name: {"type": "htcondor", "host": "own"}}})
    config = configured(JOB_CONTROLLER_CONFIG_YAML=own, **CERN, **PUNCH).config
    assert [config.backend_name(each) for each in ("htcondorcern", "compute4punch")] == [name, for_punch]
    assert config.backends[name].host == "own"


def test_a_step_for_a_broken_kubernetes_does_not_slip_to_slurm(configured):
    rules = JobRules(Variables(GIVEN), configured(REANA_KUBERNETES_JOBS_MEMORY_LIMIT="4GB", **KEYTAB))
    with pytest.raises(ControllerError, match="4GB"):
        rules.review(JobSpec(name="", workspace="/w", image="i", command=""))


def test_an_entry_with_a_type_replaces_and_one_without_amends(configured, tmp_path):
    own = {"backends": {"cluster": {"type": "slurm", "host": "own"}, "kubernetes": {"max_jobs": 5}}}
    (tmp_path / "own.yaml").write_text(json.dumps(own))
    for given in (
        {"JOB_CONTROLLER_CONFIG_YAML": json.dumps(own)},
        {"JOB_CONTROLLER_CONFIG": f"{tmp_path}/own.yaml"},
    ):
        config = configured(**given, **KEYTAB).config
        assert [config.backend_name(name) for name in ("", "slurmcern")] == ["kubernetes", "cluster"]
        assert (config.backends["cluster"].host, config.backends["cluster"].kerberos) == ("own", None)
        assert (config.backends["kubernetes"].max_jobs, config.backends["kubernetes"].timeout) == (5, 604800)


def test_a_mistake_in_the_admins_config_has_its_line(configured):
    with pytest.raises(ControllerError, match=r"JOB_CONTROLLER_CONFIG_YAML, line 2: .*max_waiting_jobs"):
        configured(JOB_CONTROLLER_CONFIG_YAML="backends: {}\nmax_wating_jobs: 5")
