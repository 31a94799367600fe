# From the repository's root:  docker build --file docker/Dockerfile --tag job-controller .
FROM docker.io/library/debian:bookworm-slim

# Debian keeps only the newest version of a package, so a pinned one would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates krb5-user openssh-client python3 python3-venv rsync \
    && rm -rf /var/lib/apt/lists/*
COPY docker/krb5.conf /etc/krb5.conf

COPY pyproject.toml setup.py README.md /usr/src/job-controller/
COPY job_controller /usr/src/job-controller/job_controller
COPY backends /usr/src/job-controller/backends
# REANA runs `flask` through su, so it must be on the system's own PATH.
RUN python3 -m venv /opt/job-controller \
    && /opt/job-controller/bin/pip install --no-cache-dir '/usr/src/job-controller[reana]' \
    && ln -s /opt/job-controller/bin/flask /opt/job-controller/bin/job-controller /usr/local/bin/

# For a stand-alone service. There is no USER line: REANA starts as root, and adds an account with uid 1000.
RUN useradd --system --uid 900 --create-home --home-dir /var/lib/job-controller controller

ENV FLASK_APP=job_controller.reana
ENV COMPUTE_BACKENDS=kubernetes,slurmcern
EXPOSE 5000
CMD ["job-controller", "serve", "--host", "0.0.0.0"]
