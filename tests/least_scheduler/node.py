from job_controller_agent.node.scheduler import SchedulerJob


class Job(SchedulerJob):
    VARIABLES = ("SLURM_JOB_ID",)
