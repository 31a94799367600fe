inputs: {directories: [config, resources, workflow]}
workflow: {type: snakemake, file: workflow/Snakefile}
