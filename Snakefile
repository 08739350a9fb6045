# The workflow is also part of the package, so that `qladder run` can use it from any directory.
include: "workflow/Snakefile"


# Snakemake ignores the default target of an included file.
if layout:

    rule default:
        default_target: True
        input:
            rules.all.input,
