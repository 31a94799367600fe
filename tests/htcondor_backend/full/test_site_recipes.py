"""What the user guides of large pools recommend."""

import shutil

from batch.bench import IMAGE


def test_a_pool_that_demands_an_accounting_group_charges_it(condor, lab):
    demand = {"SUBMIT_REQUIREMENT_NAMES": "Group", "SUBMIT_REQUIREMENT_Group": "AcctGroup =!= undefined"}
    pool = condor(accounting_group="group_physics")
    with lab.htcondor_settings(demand):
        pool.run("true")
    [[group, charged]] = pool.history("AcctGroup", "AccountingGroup")
    assert group == "group_physics" and charged.startswith("group_physics.")


def test_the_pool_fetches_an_image_by_its_url(condor, lab, workspace):
    staged = shutil.copy(lab.sif, lab.far_image.with_name("staged.sif"))  # where the node sees it
    pool = condor(container="pool", image_map={IMAGE: f"file://{staged}"})
    pool.run("echo $APPTAINER_NAME > name")
    assert (workspace / "name").read_text() == "staged.sif\n"
