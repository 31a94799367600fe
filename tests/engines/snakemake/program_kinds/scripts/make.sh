#!/bin/bash
# shellcheck disable=SC2154
test -d "${snakemake_resources[tmpdir]}" || exit
echo "${snakemake_params[word]} ${snakemake_config[genome]} ${snakemake[bench_iteration]}" >>"${snakemake_output[0]}"
