# From the repository's root:  docker build --file docker/Dockerfile --tag job-controller .
FROM docker.io/library/debian:bookworm-slim

# No batch system's client is needed: its commands run on the login node. ssh must be 8.4 or later for token logins.
# Debian keeps only the newest version of a package, so a pinned one would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates krb5-user libnss-wrapper openssh-client python3 python3-venv rsync \
    && rm -rf /var/lib/apt/lists/*
COPY docker/krb5.conf /etc/krb5.conf

COPY pyproject.toml setup.py README.md /usr/src/job-controller/
COPY job_controller /usr/src/job-controller/job_controller
COPY job_controller_agent /usr/src/job-controller/job_controller_agent
COPY backends /usr/src/job-controller/backends
COPY docker/reana /opt/reana
# REANA runs `flask` and `uwsgi` through su, so they must be on the system's own PATH. It also starts a module of
# reana_job_controller with the system's python3. pyuwsgi is uWSGI as a wheel, with Python and HTTP built in.
RUN python3 -m venv /opt/job-controller \
    && /opt/job-controller/bin/pip install --no-cache-dir '/usr/src/job-controller[reana]' pyuwsgi==2.0.31 \
    && ln -s /opt/job-controller/bin/flask /opt/job-controller/bin/job-controller \
        /opt/job-controller/bin/pyuwsgi /usr/local/bin/ \
    && ln -s /opt/reana/uwsgi.sh /usr/local/bin/uwsgi \
    && ln -s /opt/reana/reana_job_controller /usr/lib/python3/dist-packages/

# For a stand-alone service. There is no USER line: some REANAs start as root, and add uid 1000.
RUN useradd --system --uid 900 --create-home --home-dir /var/lib/job-controller controller

ENV FLASK_APP=job_controller.reana
ENV COMPUTE_BACKENDS=kubernetes,slurmcern,htcondorcern,compute4punch
EXPOSE 5000
CMD ["job-controller", "serve", "--host", "0.0.0.0"]
