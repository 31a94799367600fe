# The config of the service in compose.yaml.
state_dir: /var/lib/job-controller/state
workspace_roots: [/srv/workspaces]
backends:
  slurm:
    type: slurm
    host: me@login.example.org
    identity_file: /run/secrets/ssh_key
    known_hosts: /run/secrets/known_hosts
