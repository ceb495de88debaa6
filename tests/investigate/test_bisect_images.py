import pytest

from tests.lab import images


@pytest.mark.lab
def test_a_list_of_images_is_bisected_and_one_that_cannot_be_had_is_skipped(alice, lab):
    host = lab.hosts[0]
    for number, after in ((1, 99), (3, 99), (4, 1), (5, 1)):
        host.sh(f"printf 'FROM {images.BASE}\\nENV AFTER={after} N={number}' | docker build -q -t step:{number} -")
    command = "sh -c 'exec python3 /opt/fake_engine --port $0 --fake-crash-after $AFTER' {{ port }}"
    topology = alice.topology(nodes={"a": f"alice@{host.alias}"})
    playbook = alice.playbook(topology=topology, command=command, image={"from": "step:1", "tools": False})
    names = "step:1,step:3,127.0.0.1:9/missing,step:4,step:5"
    result = alice.json("bisect", playbook, "--images", names, "--confidence", "0")

    assert result["suspects"] == ["127.0.0.1:9/missing", "step:4"]
    alice.assert_nothing_left()
