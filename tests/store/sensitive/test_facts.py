"""Redaction keeps products, versions and shapes, while real uses of names and addresses go."""

import re
from pathlib import Path

import pytest

from orchestrator.store.redact import Known, Redactor
from tests.store.sensitive.test_redact import redact

CASES = Path(__file__).parent / "cases"
NAMESAKES = Known(users=("deepseek",), homes=("/home/deepseek",), hosts=("hopper",))


def test_the_secrets_of_a_log_go_and_its_facts_stay():
    before = (CASES / "secrets.txt").read_text().splitlines()
    after = redact("\n".join(before), Known()).splitlines()
    assert [after[line] for line in (0, 1, 2, 3, 9)] == [before[line] for line in (0, 1, 2, 3, 9)]
    assert not re.search(r"Passw0rd|abcDEF|Tok3n|KeyVal|10\.1\.2\.3", "\n".join(after))


@pytest.mark.parametrize("user", ["deepseek", "flash", "chen", "qwen", "cutlass", "nvidia"])
@pytest.mark.parametrize("host", ["hopper", "h100", "b200", "gb10", "blackwell", "Hopper"])
def test_products_stay_whatever_the_user_and_the_host_are_called(user, host):
    text = (CASES / "names.txt").read_text()
    assert redact(text, Known(users=(user,), hosts=(host,))) == text


def test_one_line_can_hold_a_name_in_both_senses():
    assert redact("user sam loaded sam-vit via sam.py", Known(users=("sam",))) == "user user1 loaded sam-vit via sam.py"


@pytest.mark.parametrize(
    "template",
    [
        "{user}@{host}:~$ ssh {host}",
        "USER={user} HOSTNAME={host} /home/{user}/x /scratch/{user}/x /tmp/pytest-of-{user}/x",
        "run by {user} on host {host}; user '{user}'; /tmp/torchinductor_{user}/a",
        "{host}:123:456 [0] NCCL INFO Rank 0 Pid 5 on {host} device 0",
        "http://{host}:8000, tcp://{host}, {host}:29500, could not connect to {host}",
        "the server on {host} exited with status 1; see nodes/{host}/serve.log",
        "Jan  2 03:04:05 {host} kernel: Linux {host} 6.8.0",
        "{user}   4242  0.0 vllm serve",
        "nodes:\n  {host}:\n    ssh: {host}",
    ],
)
def test_real_uses_of_a_products_name_go(template):
    text = template.format(user="deepseek", host="hopper")
    assert redact(text, NAMESAKES) == template.format(user="user1", host="host1")


def test_a_key_shows_what_its_value_is():
    data = {"nodes": {"hopper": {"hostname": "hopper", "arch": "hopper", "version": "54.20.31.12", "ip": "1.2.3.4"}}}
    assert Redactor(NAMESAKES).data(data) == {
        "nodes": {"host1": {"hostname": "host1", "arch": "hopper", "version": "54.20.31.12", "ip": "192.0.2.1"}}
    }
    assert redact("hopper.corp.example.com", NAMESAKES) == "host1"


def test_the_runs_own_model_is_a_product_too():
    known = Known(users=("zorro",), products=("Zorro-7B",))
    assert redact("Zorro needs zorro_v2.py; user=zorro", known) == "Zorro needs zorro_v2.py; user=user1"


@pytest.mark.parametrize(
    "text",
    [
        "transformer_engine 2.1.0.1",
        "upgraded mypkg from 3.12.0.45 to 3.13.1.2",
        "fw_ver: 28.39.10.20, server version 10.2.3.4",
        "shape=(64.32.8.128) stride 16.8.4.1",
        "/opt/hpcx-2.18.0.1/lib",
    ],
)
def test_a_version_or_a_shape_stays(text):
    assert redact(text, Known()) == text


@pytest.mark.parametrize(
    "text",
    [
        "using 10.1.0.1",
        "vllm 192.168.0.1",
        "saw 34.201.5.77",
        "saw 3.15.122.94",
        "connecting to 2.1.0.1",
        "peers: 5.6.7.8, 5.6.7.9",
        "MASTER_ADDR=9.1.2.3",
        "http://1.2.3.4/x",
        "vllm 1.2.3.4:8000",
        "('4.3.2.1', 5000)",
        "version 2 runs on host 11.0.0.2",
    ],
)
def test_an_address_goes(text):
    assert not re.search(r"\d+(\.\d+){3}", re.sub(r"192\.0\.2\.\d", "", redact(text, Known())))
