"""Takes a toy from its cohort to monitoring, and prints what was seen on the way as JSON.

test_open_design.py runs it in a copy of Hyoid that has the toy's files added.
"""

import json
import sys
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
from browser import served
from driving import hyoid
from PIL import Image
from stepped_node import SteppedNode

from node.demo.nose import make_frame
from node.demo.scanner import photograph
from node.dicom.sr_classes import content_tree


def example(task, seed):
    """A photograph and its label."""
    if task == "blob":
        looks, label = [("allergic rhinitis", "Purple"), ("rhinosinusitis", "green")][seed % 2]
        return make_frame(seed, looks), label
    watts = 60 + seed * 7 % 40
    return (make_frame(seed, "normal") * (watts / 100)).astype(np.uint8), watts


def cohort(folder, task, seeds):
    rows = ["patient_id,path,label"]
    for seed in seeds:
        frame, label = example(task, seed)
        Image.fromarray(frame).save(folder / f"{seed}.png")
        rows.append(f"p{seed},{seed}.png,{label}")
    table = folder / f"from-{seeds[0]}.csv"
    table.write_text("\n".join(rows))
    return table


def run(*arguments):
    result = hyoid(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def sr_values(report):
    values = {}
    for item in content_tree(report):
        if item.ValueType == "CODE":
            values[item.ConceptNameCodeSequence[0].CodeMeaning] = item.ConceptCodeSequence[
                0
            ].CodeMeaning
        elif item.ValueType == "NUM":
            number = item.MeasuredValueSequence[0].NumericValue
            values[item.ConceptNameCodeSequence[0].CodeMeaning] = float(number)
    return values


def story(folder, task, *options):
    seen, bundle = {"help": run("train", "--help")}, folder / "toy"
    with SteppedNode(folder / "node", names=["clinical"]) as node:
        config = "--config", node.config_path
        run("train", task, "--cohort", cohort(folder, task, range(30)), "--out", bundle, *options)
        run("models", "install", bundle, *config)
        test = "--cohort", cohort(folder, task, range(100, 130)), "--out", folder / "report"
        seen["evaluation"] = json.loads(run("evaluate", bundle, *test, "--json", *config))
        seen["approval"] = run("models", "approve", "toy", "--by", "the test", *config)

        frame, seen["truth"] = example(task, 201)
        images = photograph([frame])
        images[0].StudyDate = f"{date.today():%Y%m%d}"
        node.start_archives()
        seen["state"] = node.process(images)["state"]
        seen["sr"] = sr_values(node.reports("clinical")[0])
        seen["pictures"] = sum(each.Modality != "SR" for each in node.received("clinical"))
        (seen["monitor"],) = json.loads(run("models", "monitor", "--json", *config))["models"]
        with served(node.config, node.store) as console, closing(console.client()) as client:
            seen["study_page"] = client.get(f"/studies/{images[0].StudyInstanceUID}").text
            seen["model_page"] = client.get(f"/models/{seen['monitor']['version']}").text
        Image.fromarray(frame).save(folder / "one.png")
        seen["text"] = run("analyze", folder / "one.png", "--out", folder / "out", *config)
    (seen["finding"],) = json.loads((folder / "out/results.json").read_text())["studies"][0][
        "findings"
    ]
    return seen


if __name__ == "__main__":
    print(json.dumps(story(Path(sys.argv[1]), *sys.argv[2:])))
