"""What `info` says that a device holds and sends, beside what the compiler says, at the paper's size."""

import json
import os
import subprocess
import sys

import pytest

import limits_lm
from tests.helpers import ROOT


@pytest.fixture(scope="module", params=["lstm-2048-512", "big-lstm-cnn"])
def said_and_lowered(request):
    words = [sys.executable, "-m", "tests.training.lowered", request.param]
    output = subprocess.check_output(words, cwd=ROOT, env=os.environ | {"JAX_NUM_CPU_DEVICES": "8"})
    return limits_lm.info(request.param, devices=8), json.loads(output)


def test_sent_bytes_are_those_of_the_collectives_in_the_program_for_cuda(said_and_lowered):
    said, lowered = said_and_lowered
    assert said["sent_bytes"] == pytest.approx(lowered["sent_bytes"], abs=1)


def test_device_bytes_cover_what_the_compiler_allocates(said_and_lowered):
    said, lowered = said_and_lowered
    assert 1 <= said["device_bytes"] / (lowered["held_bytes"] + lowered["scratch_bytes"]) < 2


def test_the_step_copies_no_table_and_never_calls_the_host(said_and_lowered):
    _, lowered = said_and_lowered
    assert not {"custom_call", "infeed", "outfeed", "send", "recv"} & set(lowered["operations"])
    # Besides the scatters, which work in place, `pmap` drops and restores its axis of length one.
    assert set(lowered["as_large_as_a_share"]) == {"scatter", "reshape", "broadcast_in_dim"}
    assert len({lowered["as_large_as_a_share"].count(name) for name in lowered["as_large_as_a_share"]}) == 1
    assert lowered["reused_bytes"] >= lowered["share_bytes"]


@pytest.mark.parametrize(
    "preset,devices,key,limit",
    [
        *(("lstm-2048-512", devices, "sent_bytes", 80e6) for devices in (8, 32, 128)),
        ("big-lstm-cnn", 32, "sent_bytes", 1000e6),
        ("lstm-8192-2048", 8, "device_bytes", 9e9),
    ],
)
def test_traffic_and_memory_stay_within_their_targets(preset, devices, key, limit):
    assert 0.5 * limit < limits_lm.info(preset, devices=devices)[key] <= limit
