# Snakemake loads this profile for every command.
keep-going: true # a failed run does not stop the others
rerun-incomplete: true # a killed run resumes from its checkpoint
nolock: true # each run has its own flock, which is released when the process is killed
scheduler: greedy
# Not `input` or `code`: a run's result is the same whichever job or pack trained it.
rerun-triggers: [mtime, params]
