"""Snakemake's private API for executors and resources. The tests in launch/ cover each use."""

from typing import Any


def install_slurm_executor() -> None:
    """Make `executor: slurm` use our subclass. A Snakefile is parsed before the executor starts."""
    from snakemake_interface_executor_plugins import registry

    from qladder.workflow.launch.slurm_executor import FaultTolerantExecutor

    registry.ExecutorPluginRegistry().get_plugin("slurm").executor = FaultTolerantExecutor


class WorkflowAdapter:
    """Wraps a Snakefile's `workflow` object."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def is_submitted_job(self) -> bool:
        return self._workflow.remote_exec

    @property
    def is_cluster(self) -> bool:
        # The executor is selected after parsing, but a remote executor requires --jobs.
        return self.is_submitted_job or self._workflow.resource_settings.nodes is not None

    @property
    def has_remote_executor(self) -> bool:
        """Valid in input functions, and from `onstart` on."""
        return self._workflow.non_local_exec

    @property
    def is_dry_run(self) -> bool:
        """Valid in input functions."""
        return self._workflow.dryrun

    def get_default_resource(self, name: str, default: Any = None) -> Any:
        """Return a value of `--default-resources`."""
        return _get_value(self._workflow.resource_settings.default_resources, name, default)

    def get_rule_resource(self, rule: str, name: str, default: Any = None) -> Any:
        """Return a value of `--set-resources`."""
        resources = self._workflow.resource_settings.overwrite_resources.get(rule)
        return _get_value(resources, name, default)

    def get_resource_limit(self, name: str, default: Any = None) -> Any:
        """Return a value of `--resources`."""
        return _get_value(self._workflow.global_resources, name, default)

    def set_resource_limit(self, name: str, value: int) -> None:
        self._workflow.register_resource(name, value)

    def clear_config_arguments(self) -> None:
        """Omit `--configfile` and `--config` from the command lines of submitted jobs."""
        settings = self._workflow.config_settings
        settings.configfiles, settings.config_args = [], []


def _get_value(resources: Any, name: str, default: Any) -> Any:
    return resources[name].value if resources and name in resources else default
