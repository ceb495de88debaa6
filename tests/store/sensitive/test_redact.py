"""What is sensitive goes, what is not stays, and the result still parses."""

import base64
import json
import time
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.store.redact import Known, Redactor
from orchestrator.verdict.logs import Log, diagnose

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)

VALUE = "Zq8" + "wLm4Tx9"
RANDOM = "aB3dE6gH9j" * 4
KNOWN = Known(
    users=("alice", "ray", "nick"),
    homes=("/data/people/alice",),
    hosts=("spark-a.corp.example.com", "head", "gpu0"),
    addresses=("10.0.0.9", "10.0.0.8"),
    keep=("alice/tiny-model",),
)
PEM = "-----BEGIN RSA PRIV" + f"ATE KEY-----\n{RANDOM}\n{RANDOM}\nQx==\n-----END RSA PRIV" + "ATE KEY-----"


def redact(text, known=KNOWN):
    redactor = Redactor(known)
    redactor.learn(text)
    return redactor.text(text)


NAMED = [
    "HF_TOKEN=§ vllm serve",
    "export PGPASSWORD='§'; psql",
    'AWS_SECRET_ACCESS_KEY="§"',
    "-e WANDB_API_KEY=§,OTHER=1",
    "env.MY_KEY=§",
    "  password: §  # mine",
    "api_key: &anchor §",
    "{token: §, a: 1}",
    '{"accessToken": "§", "n": 1}',
    '{"line": "{\\"api_key\\": \\"§\\"}"}',
    '{"line": "one\\nHF_TOKEN=§\\ntwo"}',
    "args: {'api_key': ['§', '§'], 'port': 1}",
    '{"a": "--api-key \'§", "b": "it\'s"}',
    "Namespace(hf_token='§', port=1)",
    "os.environ['HF_TOKEN'] = '§'",
    "vllm serve --api-key § --port 1",
    "vllm serve --api-key § § --port 1",
    "vllm serve --hf-token=§",
    "--api-key \\\n  §",
    '["--api-key", "§", "--port"]',
    "- --api-key\n- §\n- --port",
    "api-key:\n  - §\n  - §\nport: 1",
    "password: |\n  §\n  §\nport: 1",
    "- name: HF_TOKEN\n  value: §",
    "HF_TOKEN=${HF_TOKEN:-§}",
    "curl -H 'Authorization: Bearer §' x",
    '{"Authorization": "Basic §"}',
    "Cookie: §",
    "sent Bearer §",
    "https://§@example.com/x",
    "https://example.com/?a=1&token=§&b=2",
    "https://example.com/?key=§&sig=§&X-Amz-Signature=§",
    "\x1b[36mHF_TOKEN=§\x1b[0m",
]


@pytest.mark.parametrize("template", NAMED)
def test_a_secret_is_found_by_its_name(template):
    assert Redactor(Known()).text(template.replace("§", VALUE)) == template.replace("§", "<secret>")


def test_a_secret_is_found_by_its_shape():
    prefixes = ["hf" + "_", "sk" + "-", "ghp" + "_", "github" + "_pat_", "xox" + "b-", "glpat" + "-", "nvapi" + "-"]
    tokens = [prefix + RANDOM for prefix in prefixes] + ["AK" + "IA" + "A1" * 8, "ey" + f"J{RANDOM}.{RANDOM}.{RANDOM}"]
    for token in tokens:
        assert redact(f"got {token}, a\\n{token} %3D{token}") == "got <secret>, a\\n<secret> %3D<secret>"


def test_a_private_key_goes_and_its_lines_stay():
    assert redact(f"a\n{PEM}\nb") == "a\n" + "<secret>\n" * 5 + "b"
    assert json.loads(redact(json.dumps({"a": PEM}))) == {"a": "\n".join(["<secret>"] * 5)}
    assert RANDOM not in redact(PEM[:120])


def test_what_is_not_sensitive_stays():
    text = f"""
    max_tokens=16 eos_token='</s>' tokenizer=org/name hf_token=None token=True max_token=16 time_to_first_token: 0.25
    echo $HF_TOKEN ${{HF_TOKEN:-}} HF_TOKEN=$HF_TOKEN HF_TOKEN="${{HF_TOKEN:?}}" --api-key "$KEY" --api-key API_KEY
    secrets: [MY_TOKEN]
    HF_TOKEN= vllm serve
    hf_overrides={{}} hf_hub_download token=self.token, token=hf_token, api_key = get_key() "settings_key": "abc123def"
    Unexpected token: foo; {{"token": 1234, "api_key": null, "a": "HF_TOKEN=", "b": 1}} task-{RANDOM}
    vllm@sha256:{"ab12" * 16} 4d51588 ray@2.61.0 git@github.com:org/x ssh://git@github.com/x
    nvidia-cublas==13.1.0.3 cudnn 9.10.2.21 libcudnn.so.9.1.0.70 "nvidia-cudnn-cu13": "9.10.2.21" 1.2.3.4.5
    nvidia-curand-cu12      10.3.9.90 | opencv-python-headless | 4.11.0.86 | v1.2.3.4 0.6.8.1+cu128
    2026-12-25T11:20:10.123 12:34:56:78 0000:3b:00.0 00000000:0F:00.0 a::b c10::Error std::add::face x[::2] a[1::2]
    127.0.0.1 0.0.0.0:8000 255.255.255.0 ::1 [::]:80 localhost root /root/.cache 00:00:00:00:00:00
    import ray; ray start --head; ray.init() /site-packages/ray/x.py head_dim the head node GPU0 malice alice2
    alice/tiny-model "a\\nick" max-model-len
    """
    assert redact(text).splitlines() == text.splitlines()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("alice@spark-a, Alice@SPARK-A.corp.example.com", "user1@host1, user1@host1"),
        ("ray@head user=ray host=head http://head:80", "user2@host2 user=user2 host=host2 http://host2:80"),
        ("/home/ray/x /data/people/alice/x", "/home/user2/x /home/user1/x"),
        ("/Users/bob/x, bob", "/home/user4/x, user4"),
        ("/home/alice/tiny-model", "/home/user1/tiny-model"),
        ("pytest-of-alice gpu0:7:7 [0] NCCL", "pytest-of-user1 host3:7:7 [0] NCCL"),
        ('"a\\nalice\\tspark-a\\n10.0.0.9"', '"a\\nuser1\\thost1\\n192.0.2.1"'),
        ("10.1.1.1:80 10.0.0.8/24 ip-10-1-1-1.", "192.0.2.3:80 192.0.2.2/24 ip-192-0-2-3."),
        ("192.0.2.3 10.1.1.1", "192.0.2.3 192.0.2.4"),
        ("VLLM_HOST_IP=10.1.1.1 cuda_host 10.1.1.1", "VLLM_HOST_IP=192.0.2.3 cuda_host 192.0.2.3"),
        ("[fd00::5]:80 eth0:FD00:0::5%eth0", "[2001:db8::1]:80 eth0:2001:db8::1%eth0"),
        ("GID 0000:0000:0000:0000:0000:ffff:0a00:0009", "GID 2001:db8::1"),
        ("nvidia-dgx 10.1.1.1", "nvidia-dgx 192.0.2.3"),
        ('{"password": 1234,\n"a": 1}', '{"password": "<secret>",\n"a": 1}'),
        ("::ffff:10.0.0.9", "::ffff:192.0.2.1"),
        ("ether 0c:42:A1:00:11:22 ", "ether 02:00:00:00:00:01 "),
        ("<b.c+d@mail.org>", "<email1@example.com>"),
        ("GPU-1b2c3d4e-1111-2222-3333-444455556666", "GPU-00000000-0000-0000-0000-000000000001"),
        (f"https://carol:{VALUE}@x.org carol {VALUE}", "https://<secret>@x.org user4 <secret>"),
        (f"{VALUE} came before MY_TOKEN={VALUE}", "<secret> came before MY_TOKEN=<secret>"),
    ],
)
def test_identities_get_consistent_placeholders(text, expected):
    assert redact(text) == expected


def test_a_placeholder_is_no_original():
    known = Known(users=("al1ce", "user1"), hosts=("me@host1:22",), addresses=("192.0.2.1",))
    assert redact("al1ce user1 host1 192.0.2.1", known) == "user2 user3 host2 192.0.2.2"


def test_addresses_do_not_run_out():
    result = redact(" ".join(f"10.1.{n // 200}.{n % 200}" for n in range(300))).split()
    assert len(set(result)) == 300
    assert result[-1].startswith("198.18.0.")


def test_data_and_the_list_of_replacements():
    redactor = Redactor(KNOWN)
    value = {"spark-a": {"api_key": ["x"], "token": True, "argv": ["--api-key", "y", "--port", 1], "ip": "10.0.0.9"}}
    assert redactor.data(value) == {
        "host1": {
            "api_key": ["<secret>"],
            "token": True,
            "argv": ["--api-key", "<secret>", "--port", 1],
            "ip": "192.0.2.1",
        }
    }
    assert redactor.replaced() == [
        {"kind": "secret", "placeholder": "<secret>", "count": 2},
        {"kind": "host", "placeholder": "host1", "count": 1},
        {"kind": "address", "placeholder": "192.0.2.1", "count": 1},
    ]


def test_the_diagnosis_survives(tmp_path):
    known = Known(hosts=("node-a", "node-b"), addresses=("192.0.2.10", "192.0.2.11", "198.51.100.11"), users=("vllm",))
    for path in sorted((Path(__file__).parents[2] / "verdict/logs/cases").glob("*.log")):
        (tmp_path / path.name).write_text(redact(path.read_text(), known))
        before, after = (diagnose([Log(log, "log")]) for log in (path, tmp_path / path.name))
        assert (after.category, after.signature) == (before.category, before.signature), path.name


@pytest.mark.parametrize("piece", ["token=", "token=$", 'token:"', "\\", "1.", "a:", "eyJ", "a@a.", "://a:", PEM[:32]])
def test_a_long_line_is_quick(piece):
    started = time.process_time()
    redact(piece * (10_000 // len(piece)))
    assert time.process_time() - started < 1


PIECES = [*" \n\"'\\=:,@/-[{", ": ", "HF_TOKEN", "password", "--api-key ", "https://", "/home/", "alice", "nick", "ray"]
PIECES += ["spark-a", "10.1.2.3", "fe80::1", "b@c.org", VALUE, "Bearer "]
SOUP = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
SECRETS = st.text("aZ9/+&%\"'\\ é", min_size=2, max_size=8).map(lambda middle: f"Kq7{middle}x2W")


@seeded
@given(SOUP, SECRETS, SOUP)
def test_a_planted_secret_never_survives(before, secret, after):
    basic = base64.b64encode(f"{before}:{secret}".encode()).decode()
    for spelling in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], basic):
        result = redact(f"{before}{spelling}{after}", Known(secrets=(secret,)))
        assert not any(part in result for part in (spelling, "Kq7", "x2W"))


@seeded
@given(SOUP)
def test_redaction_is_idempotent_and_keeps_the_lines(text):
    redactor = Redactor(KNOWN)
    once = redactor.text(text)
    assert redactor.text(once) == once
    assert once.count("\n") == text.count("\n")


@seeded
@given(st.dictionaries(st.sampled_from(["a", "password", "alice"]), SOUP | st.integers() | st.lists(SOUP, max_size=2)))
def test_json_and_yaml_stay_valid(value):
    assert len(json.loads(redact(json.dumps(value)))) == len(value)
    assert len(json.loads(redact(json.dumps(value, indent=1)))) == len(value)
    assert len(yaml.safe_load(redact(yaml.safe_dump(value)))) == len(value)
