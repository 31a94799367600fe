import csv

with open(config["samples"]) as sheet:
    SAMPLES = {row["sample"]: row for row in csv.DictReader(sheet, delimiter="\t")}


def reads(wildcards):
    return SAMPLES[wildcards.sample]["reads"]
