"""Where the packages are. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

backends = find_packages("backends")

setup(
    packages=[
        *find_packages(include=["job_controller*", "snakemake_executor_*"]),
        *backends,
    ],
    package_dir={name: f"backends/{name}" for name in backends if "." not in name},
    package_data={
        "": ["py.typed", "*.sh", "scripts/*.sh", "scripts/*/*.sh"],
        "job_controller.report": ["page.*"],
    },
)
