from job_controller.cli import main

main(prog_name="job-controller")
