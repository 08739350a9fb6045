from qladder import workflow as workflow_package
from qladder.workflow.papers.catalogue import FIGURES, PAPERS_BY_FIGURE


def list_report_sources(*directories):
    """As inputs of a rule, these files make an edit rerun it. Training has no such input."""
    root = Path(workflow_package.__file__).parent
    paths = [path for directory in directories for path in (root / directory).rglob("*")]
    return sorted(path for path in paths if path.suffix in (".py", ".csv", ".html"))


localrules:
    gather,
    derive,
    figure,
    page,


rule gather:
    input:
        list_gather_inputs,
    output:
        touch(layout.gathered),
    shell:
        "{JOB} gather {layout.plan_file}"


rule derive:
    input:
        rules.gather.output,
        list_report_sources("analysis", "papers"),
    output:
        multiext(f"{layout.tables}/", "scores.csv", "summary.csv", "claims.csv"),
    shell:
        "{JOB} derive {layout.tables:q}"


rule figure:
    input:
        rules.gather.output,
        rules.derive.output,
        list_report_sources("rendering"),
    output:
        report(
            f"{layout.reports}/{{name}}.png",
            caption="caption.rst",
            category=lambda wildcards: PAPERS_BY_FIGURE[wildcards.name].name,
            labels=lambda wildcards: {"figure": FIGURES[wildcards.name].title},
        ),
        f"{layout.reports}/{{name}}.pdf",
        f"{layout.reports}/{{name}}.csv",
        f"{layout.reports}/publication/{{name}}_one_column.pdf",
        f"{layout.reports}/publication/{{name}}_two_column.pdf",
        f"{layout.reports}/publication/{{name}}.tex",
    wildcard_constraints:
        name=r"\w+",
    params:
        caption=lambda wildcards: FIGURES[wildcards.name].caption,
    shell:
        "{JOB} figure {wildcards.name} {layout.tables:q} {layout.reports:q}"


rule page:
    input:
        rules.gather.output,
        rules.derive.output,
        expand(rules.figure.output, name=figures),
    output:
        layout.reports / "index.html",
    shell:
        "{JOB} page {layout.tables:q} {layout.reports:q} {figures}"
