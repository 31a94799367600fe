PYTHON ?= python3
WORKERS ?= 4
PYTEST_ARGS ?=
BENCH_ARGS ?=
HTCONDOR ?= 23.9
CWLTEST_ARGS ?= -j2

BIN := .venv/bin
VENV := .venv/installed
INSTALL_LAB := PYTHON=$(BIN)/python tests/lab/install.sh
INSTALL_KUBERNETES := PYTHON=$(BIN)/python tests/lab/kubernetes/install.sh
INSTALL_HTCONDOR := tests/lab/install_htcondor.sh
INSTALL_REANA := PYTHON=$(BIN)/python tests/lab/install_reana.sh
PARALLEL := $(BIN)/pytest -n $(WORKERS) --dist worksteal
ON_GUEST := JOB_CONTROLLER_TEST_KUBERNETES=guest $(BIN)/pytest --timeout 1200
SIDE_BY_SIDE := $(MAKE) --no-print-directory -j4
LABS := install-reana install-slurm install-htcondor install-kubernetes

.PHONY: $(LABS) install-packages check compiled test-without-labs
.PHONY: help bench demo test test-cwl test-engines test-htcondor test-image test-kubernetes test-paramiko test-sites test-slow lint lab labs

help:
	@echo "make demo   run the multistep example on a throwaway Slurm cluster"
	@echo "make check  lint, and the tests that need no lab"
	@echo "make test   lint, then run the tests (WORKERS=$(WORKERS), PYTEST_ARGS=...)"
	@echo "make test-slow    the tests that take long and rarely break"
	@echo "make test-sites   the conformance suite and a workflow on each kind of cluster, one of them in QEMU"
	@echo "make test-cwl CWL_SUITE=FOLDER   CWL's conformance tests on the Slurm lab (as root)"
	@echo "make test-engines      the engines' tests with the oldest and the newest release of each that is allowed"
	@echo "make test-htcondor     the conformance suite and all faults on an HTCondor pool (HTCONDOR=$(HTCONDOR))"
	@echo "make test-image   run the Dockerfile's steps and REANA's start line in a throwaway root (as root)"
	@echo "make test-kubernetes   the Kubernetes tests on a real kubelet in a QEMU guest (slow)"
	@echo "make test-paramiko     the login tests with each major release of paramiko that is allowed"
	@echo "make bench  measure the speed table on a throwaway Slurm cluster (BENCH_ARGS=--help)"
	@echo "make lint   ruff, mypy, import-linter and shellcheck"
	@echo "make lab    keep a throwaway Slurm cluster running until Ctrl-C"

# Where the lab cannot be installed, the demo goes on with the local backend.
demo: $(VENV)
	@$(INSTALL_LAB) || true
	@PYTHONPATH=tests $(BIN)/python -m lab.demo

# Tests start many controllers. Under PYTHONDONTWRITEBYTECODE, each would compile the source again.
compiled: $(VENV)
	$(BIN)/python -m compileall -q job_controller job_controller_agent backends snakemake_executor_plugin_job_controller

labs: $(VENV)
	@$(SIDE_BY_SIDE) compiled $(LABS)

$(LABS): install-packages
install-packages:
	$(INSTALL_LAB) --packages

install-reana:
	$(INSTALL_REANA)
install-slurm:
	$(INSTALL_LAB) --tests
install-htcondor:
	$(INSTALL_HTCONDOR)
install-kubernetes:
	$(INSTALL_KUBERNETES) control-plane

check: $(VENV)
	@$(SIDE_BY_SIDE) lint test-without-labs

# Tests spend much of their time in syncing and removing files. `make test` does so on a real disk.
IN_MEMORY = $(shell findmnt -nbo AVAIL,OPTIONS /dev/shm 2>/dev/null | grep -v noexec | grep -qE '^ *[0-9]{10}' && echo TMPDIR=/dev/shm)

test-without-labs: compiled
	$(IN_MEMORY) JOB_CONTROLLER_TEST_EXAMPLES=25 $(PARALLEL) -o tmp_path_retention_policy=failed \
		-m 'not lab and not slow' $(PYTEST_ARGS)

test: $(VENV)
	@$(SIDE_BY_SIDE) lint compiled $(LABS)
	$(PARALLEL) -m 'not slow' $(PYTEST_ARGS)

test-slow: labs
	$(INSTALL_LAB) --singularity
	$(INSTALL_LAB) --lmod
	$(INSTALL_LAB) --mpi
	$(INSTALL_LAB) --snakemake
	$(PARALLEL) -m slow $(PYTEST_ARGS)

# Two workers: one for the NFS guest, and one for all the other sites.
test-sites: compiled
	$(INSTALL_LAB) --slurm 22.05 24.11 newest
	$(INSTALL_LAB) --singularity
	$(INSTALL_LAB) --lmod
	$(INSTALL_LAB) --mpi
	tests/lab/nfs/install.sh
	$(BIN)/pytest -n 2 --dist loadgroup --timeout 1800 tests/sites $(PYTEST_ARGS)

test-cwl: $(VENV)
	@test -n "$(CWL_SUITE)" || { echo "Name the folder of cwl-v1.2: make test-cwl CWL_SUITE=FOLDER" >&2; exit 1; }
	$(INSTALL_LAB) --tests
	tests/lab/install_cwl_image.sh
	PYTHONPATH=tests unshare --net $(BIN)/python -m engines.cwl.conformance "$(CWL_SUITE)" $(CWLTEST_ARGS)

test-htcondor: compiled
	$(INSTALL_LAB) --tests
	$(INSTALL_HTCONDOR) $(HTCONDOR)
	$(INSTALL_KUBERNETES) control-plane
	JOB_CONTROLLER_TEST_HTCONDOR=$(HTCONDOR) $(PARALLEL) tests/htcondor_backend/test_*.py tests/htcondor_backend/full \
		$(PYTEST_ARGS)

test-image: $(VENV)
	$(INSTALL_LAB)
	$(INSTALL_REANA)
	$(INSTALL_HTCONDOR)
	nice tests/reana/check_image.sh $(PYTEST_ARGS)

# The lab's own tests boot a guest of their own, so they run apart: one guest at a time.
test-kubernetes: $(VENV)
	$(INSTALL_LAB)
	$(INSTALL_KUBERNETES) node
	$(INSTALL_REANA)
	$(ON_GUEST) tests/kubernetes_backend/test_lab.py
	$(ON_GUEST) -m kubernetes $(PYTEST_ARGS)

# $(call with_release,REQUIREMENT,TESTS) runs the tests with that release ahead of the installed one.
with_release = rm -rf .venv/other-engine && \
	$(BIN)/pip install --quiet --no-deps --target .venv/other-engine '$(1)' && \
	PYTHONPATH=$(CURDIR)/.venv/other-engine $(PARALLEL) -m 'not slow' $(2) $(PYTEST_ARGS)

# The ends of the ranges in pyproject.toml.
test-engines: labs
	$(call with_release,snakemake==9.27.0,tests/engines/snakemake)
	$(call with_release,snakemake<9.28,tests/engines/snakemake)
	$(call with_release,cwltool==3.2.20260411152607,tests/engines/cwl)
	$(call with_release,cwltool<4,tests/engines/cwl)

# The ends of the range in pyproject.toml and the major release between them, each ahead of the installed one.
test-paramiko: $(VENV)
	$(INSTALL_LAB) --tests
	for version in 3.4.0 '4.*' '5.*'; do \
		rm -rf .venv/other-paramiko && \
		$(BIN)/pip install --quiet --no-deps --target .venv/other-paramiko "paramiko==$$version" && \
		PYTHONPATH=$(CURDIR)/.venv/other-paramiko $(BIN)/pytest tests/batch/test_link.py \
			-k '(refus or jump_host) and not openssh' || exit; \
	done

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	git ls-files -z '*.sh' '*.bash' | xargs -0 $(BIN)/shellcheck -x .ci/run

bench: $(VENV)-bench
	@$(INSTALL_LAB)
	@PYTHONPATH=tests $(BIN)/python -m benchmarks.speed $(BENCH_ARGS)

lab: $(VENV)
	@$(INSTALL_LAB)
	@PYTHONPATH=tests $(BIN)/python -m lab

$(VENV)-bench: $(VENV)
	$(BIN)/pip install --quiet -e '.[bench]'
	@touch $@

$(VENV): pyproject.toml setup.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "$(PYTHON) is not Python 3.11 or newer. Name one that is: make PYTHON=python3.11 $(MAKECMDGOALS)" >&2; \
		exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
		echo "$(PYTHON) has no venv module. On Debian and Ubuntu: sudo apt-get install python3-venv" >&2; \
		exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[cwl,snakemake,yadage,dev]'
	@# Snakemake finds plugins by listing folders, which an editable install does not fill.
	ln -sfn $(CURDIR)/snakemake_executor_plugin_job_controller .venv/lib/python3*/site-packages/
	@touch $@
