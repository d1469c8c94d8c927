"""Networks give what PyTorch gives, and OpenVINO neither reports its use nor leaves a file."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch
from onnx import TensorProto, helper
from paths import ROOT

from models.device import on_the_cpu
from models.errors import HyoidError
from models.runtime import for_module, for_onnx

WATCHED = """
import json, sys
events = []
sys.addaudithook(lambda name, _: name.startswith(("socket.", "urllib.", "os.fork", "subprocess."))
                 and name != "socket.gethostname" and events.append(name))
import torch
from models.runtime import for_onnx
events.clear()
for_onnx(sys.stdin.buffer.read())(torch.ones(1, 2))
loaded = [name for name, module in sys.modules.items() if module and name.startswith("openvino")]
print(json.dumps([events, loaded]))
"""


def square(operator="MatMul"):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 2]) for name in "xy")
    matrix = helper.make_tensor("m", TensorProto.FLOAT, [2, 2], [1.001, 2, 3, 4])
    graph = helper.make_graph([helper.make_node(operator, "xm", "y")], "g", [x], [y], [matrix])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def test_onnx_runs_in_float32_and_a_later_call_leaves_an_earlier_answer():
    network, batch = for_onnx(square()), torch.tensor([[1.0, 0], [0.1, 7]])
    first, _ = network(batch), network(-batch)
    torch.testing.assert_close(first, batch @ torch.tensor([[1.001, 2], [3, 4]]))
    with pytest.raises(HyoidError, match=r"OpenVINO cannot run this ONNX model.*Unheard"):
        for_onnx(square("Unheard"))


def test_a_module_runs_as_in_evaluation():
    module = torch.nn.Sequential(torch.nn.Conv3d(2, 3, 3), torch.nn.Dropout())
    batch = torch.rand(1, 2, 5, 5, 5)
    expected = module[0](batch).detach()
    with on_the_cpu():
        torch.testing.assert_close(for_module(module)(batch), expected)


@pytest.mark.slow
def test_openvino_sends_nothing_and_writes_nothing(tmp_path):
    # Its telemetry is silent where CI is set, so the program gets only these variables.
    environment = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(tmp_path))
    environment |= {"PATH": os.defpath, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", WATCHED],
        input=square(),
        cwd=tmp_path,
        env=environment,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    events, loaded = json.loads(done.stdout)
    assert "openvino" in loaded
    assert not [name for name in loaded if "telemetry" in name or "ovc" in name]
    assert events == [] and list(tmp_path.iterdir()) == []


def test_only_one_module_imports_openvino():
    importing = [
        path.relative_to(ROOT).as_posix()
        for package in ("models", "handlers", "node", "scripts", "tests")
        for path in (ROOT / package).rglob("*.py")
        if re.search(r"(?m)^\s*(import|from) openvino\b", path.read_text())
    ]
    assert importing == ["models/openvino_core.py"]
