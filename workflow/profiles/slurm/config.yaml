# Site-specific settings. docs/cluster.md explains each setting.
default-resources:
  # slurm_account: my-account
  # slurm_partition: cpu
  runtime: 240 # the time limit in minutes; a longer run checkpoints and requeues itself
  mem_mb: 4000 # for jobs that do not train
set-resources:
  train:
    gpu: 1 # 0 on a cluster without GPUs
    # slurm_partition: gpu
jobs: 200 # the maximum number of pending and running jobs

# Site-independent settings.
executor: slurm
retries: 2 # after a crash; requeues and pre-emptions spend none
slurm-requeue: true
slurm-jobname-prefix: qladder
slurm-status-command: squeue # sacct needs a database, and the plugin misreads its CANCELLED state
slurm-init-seconds-before-status-checks: 10
latency-wait: 60
local-cores: 2 # for tables and figures, on the login node
