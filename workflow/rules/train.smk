TRAINING_JOB = shlex.join([sys.executable, "-m", "qladder.workflow.launch.training_jobs"])

# `threads` is capped by the core count of the submitting host; `cpus_per_task` is not.
if executor_resources.workflow.is_submitted_job:
    TRAIN_COMMAND = "{TRAINING_JOB} submitted {output} {resources.cpus_per_task} {resources.gpu}"
else:
    TRAIN_COMMAND = (
        "{TRAINING_JOB} local {output} {threads} {executor_resources.slot_count} "
        "{resources.gpu_memory_mb} {executor_resources.host.memory_mb_per_gpu} "
        "{executor_resources.host.has_server}"
    )


def list_saliency_inputs(wildcards):
    run_ids = layout.saliency_run_ids if layout else []
    return executor_resources.substitute_packs(RUNS_DIRECTORY / run / "done" for run in run_ids)


rule train:
    output:
        RUNS_DIRECTORY / "{run,(packs/)?[0-9a-f]+}" / "done",
    priority: 1
    threads: executor_resources.get_threads
    resources:
        gpu=executor_resources.gpu_count,
        cpus_per_task=executor_resources.get_threads,
        mem_mb=executor_resources.get_mem_mb,
        gpu_memory_mb=executor_resources.get_gpu_memory_mb,
        runtime=executor_resources.get_runtime,
    shell:
        TRAIN_COMMAND


rule toy:
    output:
        AUXILIARY_DIRECTORY / "{name,(?!saliency|overestimation)[a-z_]+}-{digest}.csv",
    shell:
        "{JOB} auxiliary_table {output}"


rule instant_toy:
    output:
        AUXILIARY_DIRECTORY / "{name,overestimation[a-z_]+}-{digest}.csv",
    localrule: True
    shell:
        "{JOB} auxiliary_table {output}"


rule saliency:
    input:
        list_saliency_inputs,
    output:
        AUXILIARY_DIRECTORY / "saliency-{digest}.csv",
    shell:
        "{JOB} auxiliary_table {output}"
