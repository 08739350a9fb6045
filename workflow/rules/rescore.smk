def list_rescore_inputs(wildcards):
    """A finished run's weights never change, so only a run that is to be trained is an input."""
    if not layout or wildcards.run not in layout.missing_run_id_set:
        return []
    return executor_resources.substitute_packs([RUNS_DIRECTORY / wildcards.run / "done"])


rule rescore:
    input:
        list_rescore_inputs,
    output:
        RUNS_DIRECTORY / "{run,[0-9a-f]+}" / "rescore-{digest,[0-9a-f]+}.json",
    shell:
        "{JOB} rescore {output}"
