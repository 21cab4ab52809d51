"""For a wheel that lacks code for a GPU, say where the project chooses its own."""

from vbuild.core.jobs.job import Job
from vbuild.core.project.survey import survey


def gpu_advice(job: Job) -> str:
    """The check's own message already names "force_gpu_archs", which always works."""
    package, settings = job.run.project.package_of(job.target.package), job.target.settings
    habits = survey(package.folder).habits
    wanted = {**habits.cuda_env, **habits.config_settings}.items()
    names = {name for name, value in wanted if "{gpu_archs" in value}
    is_set = names <= {*settings.env, *settings.config_settings}
    if habits.gpu_switch and not (is_set or habits.is_beyond_switch):
        advice = habits.gpu_switch.strip()
    elif habits.possible_switch:
        advice = habits.possible_switch
    else:
        advice = habits.fixed_gpus and f"{habits.fixed_gpus} chooses the project's own GPUs."
    return package.with_short_paths(advice)
