"""One definition of a secret serves the plan, the run folder, the nodes, the importers and the report."""

import json
import time

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import secrets
from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.importers import redact
from orchestrator.plan.commands import plan_cells, plan_server
from orchestrator.plan.describe import describe
from orchestrator.plan.secrets import secret_values
from orchestrator.plan.sites import assumed_sites
from orchestrator.store.redact import Known, Redactor
from orchestrator.store.run import RunFolder

VALUE = "Zq8" + "wLm4Tx9"
NAMES = """
    HF_TOKEN HF_TOKEN_READ HF_TOKEN2 HF_TOKEN_TEAM_B GITHUB_TOKEN_CI MY_TOKEN_OLD OPENAI_API_KEY_2 API_KEY_EU
    STRIPE_KEY WANDB_KEY_PROD DB_PASS SMTP_PASS_2 PGPASSWORD DB_PASSWORD_REPLICA MYSQL_PWD SECRET_KEY_BASE GH_PAT
    AWS_ACCESS_KEY_ID CLIENT_SECRET_V2 REDIS_AUTH SLACK_WEBHOOK_URL accessToken x-api-key Authorization tenant_key
"""
HARMLESS = """
    eos_token bos_token pad_token_id stop_token_ids sort_key cache_key CACHE_KEY SORT_KEY PUBLIC_KEY tokenizer
    max_num_batched_tokens TOKENIZERS_PARALLELISM HF_TOKEN_PATH RAY_AUTH_MODE RAY_AUTH_TOKEN_PATH PASSWORD_FILE
    time_to_first_token token_budget HF_HUB_DISABLE_IMPLICIT_TOKEN VLLM_ENABLE_FUSION_PASS FORWARD_PASS ssl-keyfile
    SSH_AUTH_SOCK num_key_value_heads pass_config settings_key SGLANG_PER_TOKEN_GROUP_QUANT secrets bypass
"""
TEXTS = [
    "redis://:§@cache:6379/0",
    "postgres://svc:§@db/x",
    "curl -H 'Accept: x' -u admin:§ https://hub",
    "curl -sSu 'admin:§' https://hub",
    "curl --user=admin:§",
    "['curl', '-u', 'admin:§']",
    "curl https://hub \\\n  --proxy-user me:§",
    "login --password § ; true",
    "docker login -u me -p § registry",
    "mysql -h db -u root -p§ shop",
    "mysqldump -p'§' shop",
    "sshpass -p § ssh there",
    "redis-cli -h cache -a § ping",
    "machine hub.example login bob password §",
    "machine hub.example\n  login bob\n  password §\n",
    "default login anonymous password §",
    "https://hooks.slack.com/services/T0123/B0123/§",
    "https://discord.com/api/webhooks/1234567890/§",
    "https://corp.webhook.office.com/webhookb2/a-b@c/IncomingWebhook/§/d",
    "https://chat.example.com/hooks/§",
    "https://api.telegram.org/bot123456:§/sendMessage",
    '{"metadata": {"auth": {"api_key": "§"}}}',
]


def playbook(tmp_path, published=False, sets=(), **data):
    (tmp_path / "t.yaml").write_text("version: 1\nnodes: {a: {}}\nruntime: process\nlauncher: native\n")
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"version": 1, "topology": "t.yaml", "model": "o/m", **data}))
    return load_playbook(str(tmp_path / "p.yaml"), sets=sets, published=published)


def everywhere(tmp_path, **data):
    """Return what each user of the definition makes of these settings, and the values that the nodes mask."""
    book = playbook(tmp_path, **data)
    (cell,) = plan_cells(book)
    run = RunFolder.open(tmp_path / "run", book, (), False, ())
    run.close()
    shown = [describe([cell]), run.hide(cell.values), redact.scrub(data, set()), Redactor(Known()).data(data)]
    return [*map(json.dumps, shown), (run.path / "inputs/playbook.yaml").read_text()], secret_values(cell)


@pytest.mark.parametrize("name", NAMES.split())
def test_a_secrets_name_is_one_everywhere(tmp_path, name):
    where = {"env": {name: VALUE}} if name.isupper() else {"bench": {"extra-body": {"a": [{"b": {name: VALUE}}]}}}
    texts, masked = everywhere(tmp_path, **where)
    assert not [text for text in texts if VALUE in text] and VALUE in masked
    assert secrets.scrub(f"INFO {name}={VALUE} x") == f"INFO {name}=<secret> x"


@pytest.mark.parametrize("template", TEXTS)
def test_a_secret_in_a_value_is_one_everywhere(tmp_path, template):
    text = template.replace("§", VALUE)
    texts, masked = everywhere(tmp_path, env={"SETTING": text})
    assert not [text for text in texts if VALUE in text]
    assert VALUE not in secrets.hide_values(text, masked)


def test_a_harmless_name_is_none_anywhere(tmp_path):
    body = {name: f"{VALUE}{number:02}" for number, name in enumerate(HARMLESS.split())}
    texts, masked = everywhere(tmp_path, bench={"extra-body": body})
    assert [name for name, value in body.items() if any(value not in text for text in texts)] == []
    assert not any(VALUE in value for value in masked)


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'hf_token'",
        "max_num_batched_tokens: 8192, eos_token: </s>, hf_token=None, CUDA_KEY=none, layer_key=model.layers.3",
        "mkdir -p out; docker run -p 8000:8000 -u 1000:1000 x; python -u a:b; mysql -P3306 -p shop; ssh -p 2222 x",
        "curl -u admin https://hub; curl -u me:$PASSWORD x; docker login --password-stdin registry",
        "the password is wrong; password authentication failed; machine learning password reset",
        "/site-packages/torch/hooks/ModuleTracker2 https://github.com/o/r/blob/main/hooks/pre_commit2.py",
        "https://docs.example.com/webhooks/getting-started --prompt-key question auth=basic TWO_PASS=1",
    ],
)
def test_what_only_resembles_a_secret_stays(text):
    assert secrets.scrub(text) == text


def test_a_hidden_value_is_planned_unchanged(tmp_path):
    env, body = {"DB_PASS": VALUE, "URL": f"redis://:{VALUE}@cache"}, {"user": {"api_key": VALUE}}
    (cell,) = plan_cells(playbook(tmp_path, env=env, bench={"extra-body": body}))
    describe([cell])
    assert plan_server(cell, assumed_sites(cell.topology)).nodes[0].env.items() >= env.items()
    assert cell.values["bench"]["extra_body"] == body


EXPOSED = [
    ({"serve": {"api-key": VALUE}}, "serve.api-key"),
    ({"serve": f"--db-pass {VALUE}"}, "serve.db-pass"),
    ({"serve": {"store": {"password": VALUE}}}, "serve.store"),
    ({"serve": {"store": f"redis://:{VALUE}@cache"}}, "serve.store"),
    ({"command": f"x --admin-token={VALUE}"}, "command: the value of `--admin-token`"),
    ({"command": ["x", "--api-key", VALUE]}, "command: the value of `--api-key`"),
    ({"command": f"env HF_TOKEN_READ={VALUE} x"}, "command: the value of `HF_TOKEN_READ`"),
    ({"engine": "vllm", "matrix": {"engine": ["vllm", "custom"], "serve.api-key": [None, VALUE]}}, "serve.api-key"),
    ({"bench": {"command": f"curl -u me:{VALUE} {{{{ base_url }}}}"}}, "bench.command"),
    ({"bench": {"command": f"x -H 'Authorization: Bearer {VALUE}'"}}, "bench.command"),
    ({"bench": {"tool": "vllm", "flags": {"header": f"X-Service-Token={VALUE}"}}}, "bench.flags.header"),
]


@pytest.mark.parametrize(("data", "words"), EXPOSED)
def test_a_secret_on_a_command_line_is_refused(tmp_path, data, words):
    with pytest.raises(InputError, match=rf"p\.yaml:\d+: {words}.*process list.*`secrets`") as refusal:
        plan_cells(playbook(tmp_path, **{"engine": "custom", "command": "x"} | data))
    assert VALUE not in str(refusal.value)


@pytest.mark.parametrize(
    "command", ["x --api-key EMPTY --eos-token END --token-file /t --sort-key age", "sh -c 'x --api-key \"$KEY\"'"]
)
def test_a_command_without_a_secret_is_planned(tmp_path, command):
    assert plan_cells(playbook(tmp_path, engine="custom", command=command, serve={"use-auth-token": True}))


def test_a_bundle_opens_with_its_own_flags_but_takes_no_secret_of_the_users(tmp_path):
    data = {"engine": "custom", "command": f"x --db-pass {VALUE} --api-key <secret>", "published": True}
    assert plan_cells(playbook(tmp_path, **data))
    with pytest.raises(InputError, match=r"--set: serve\.api-key"):
        playbook(tmp_path, sets=[f"serve.api-key={VALUE}"], **data)


PIECES = [
    *" \n\"'\\=:,;-",
    "curl ",
    "-u ",
    "mysql ",
    "-p",
    "machine x ",
    "password ",
    "https://hooks.a/",
    "A_KEY",
    VALUE,
]


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_keeps_its_lines_and_gives_up_a_planted_secret(text):
    assert secrets.scrub(text).count("\n") == text.count("\n")
    assert "plant3d" not in secrets.scrub(f"{text}\ncurl -u me:plant3d x\n")


@pytest.mark.parametrize(
    "piece", ["curl ", "curl -u ", "password ", "login -p", "key", "a_key=", "/hooks/", "machine "]
)
def test_a_long_line_is_quick(piece):
    started = time.process_time()
    secrets.scrub(piece * (20_000 // len(piece)))
    assert time.process_time() - started < 1
