# For REANA's Helm chart, after the site's own values. docs/reana.md explains each variable.
#   helm upgrade reana reanahub/reana --version CURRENT --values site.yaml --values docker/reana-values.yaml
components:
  reana_job_controller:
    # Nodes pull it only if they lack the tag, so give each build a new one.
    image: registry.example.org/job-controller:0.2.0
    # With Kubernetes alone, or with REANA's default Slurm cluster, none of this is needed.
    environment:
      SLURM_HOSTNAME: login.example.org
      SLURM_PARTITION: short
      SLURM_HOME_PATH: /scratch/$USER
      SLURM_SSH_KNOWN_HOSTS: |
        login.example.org ssh-ed25519 THE-KEY-THAT-SSH-KEYSCAN-PRINTS
      # Only for htcondorcern and for compute4punch: see docs/reana.md.
      HTCONDOR_HOSTNAME: submit.example.org
      C4P_SSH_KNOWN_HOSTS: |
        c4p-login.gridka.de ssh-ed25519 THE-KEY-THAT-SSH-KEYSCAN-PRINTS
      KERBEROS_REALM: EXAMPLE.ORG
      JOB_CONTROLLER_CONFIG_YAML: |
        backends:
          slurm:
            setup: module load apptainer
