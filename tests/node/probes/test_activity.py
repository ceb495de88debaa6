import json

import pytest

from orchestrator.node.probes.activity import Activity, Gpu, Sample, Usage, advance, cores
from tests.node.probes.support import MEASURED

OLD = Usage("python", age=100, cpu=50, reaped_cpu=9, faults=10**6, rss=1 << 30, disk=1 << 30, copied=1 << 30, calls=99)


def grown(usage=OLD, **gains):
    return usage._replace(age=usage.age + 1, **{name: getattr(usage, name) + gain for name, gain in gains.items()})


def judge(after, before=None, logged=0):
    return advance(Activity(), Sample(0, before or {1: OLD}, {}), Sample(1, after, {}, logged))


def judge_gpu(readings):
    activity, samples = Activity(), [Sample(at, {}, {"0": Gpu(*one)}) for at, one in enumerate(readings)]
    for at in range(1, len(samples)):
        activity = advance(activity, samples[at - 1], samples[at])
    return activity


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        ({1: grown(disk=50 << 20)}, "reading or writing files"),
        ({1: grown(copied=50 << 20, calls=50)}, "reading or writing files"),
        ({1: grown(reaped_cpu=0.8)}, "new processes"),
        ({1: grown(), 2: Usage("sh", age=0.6, cpu=0.5)}, "new processes"),
        ({1: grown(cpu=1, faults=2000)}, "computing in new memory"),
        ({1: grown(cpu=1, faults=2, rss=4 << 20)}, "computing in new memory"),
    ],
)
def test_work(after, kind):
    assert judge(after).ages(3) == {"work": 2, "work_kind": kind, "busy": 2, "spinning": None, "gpus": False}


SPINNING, WORKING, WAITING, UNUSED = (
    Gpu(100, 0, 9000, 128),
    Gpu(94, 22, 9000, 690),
    Gpu(0, 0, 9000, 128),
    Gpu(0, 0, 4, 70),
)


@pytest.mark.parametrize(("other", "seconds"), [(SPINNING, 4), (UNUSED, 4), (WORKING, None), (WAITING, None)], ids=str)
def test_a_spin_counts_only_while_every_gpu_in_use_spins(other, seconds):
    activity, gpus = Activity(), {"0": SPINNING, "1": other}
    for at in range(5):
        activity = advance(activity, Sample(at, {}, gpus), Sample(at + 1, {}, gpus))
    assert activity.ages(5)["spinning"] == seconds


@pytest.mark.parametrize(
    ("after", "logged", "busy"),
    [
        pytest.param({1: grown(cpu=1)}, 0, 1, id="spinning"),
        pytest.param({1: grown(cpu=1, copied=8 << 20, calls=1 << 20)}, 0, 1, id="polling a descriptor"),
        pytest.param({1: grown(cpu=0.5, disk=9 << 20)}, 8 << 20, 1, id="flooding the log"),
        pytest.param({1: grown(cpu=0.01, faults=300, disk=4096)}, 80, None, id="health checks"),
        pytest.param({1: grown(reaped_cpu=0.02)}, 0, None, id="a small periodic child"),
        pytest.param({1: grown(), 2: OLD}, 0, None, id="an old process joins"),
        pytest.param({}, 0, None, id="all have ended"),
    ],
)
def test_not_work(after, logged, busy):
    activity = judge(after, logged=logged)
    assert (activity.work, activity.busy) == (None, busy)


def test_a_compiler_works_at_any_age():
    compiler = OLD._replace(name="ptxas")
    assert judge({1: grown(compiler, cpu=1)}, {1: compiler}).work_kind == "compiling"


def test_a_spinner_that_ends_is_not_counted_again_in_its_parent():
    before, after = {1: OLD, 2: Usage("python", age=60, cpu=60)}, {1: grown(reaped_cpu=60)}
    assert judge(after, before).work is None
    assert cores(Sample(0, before, {}), Sample(1, after, {})) == 0


def test_a_measured_gpu_that_spins_is_busy_and_one_that_multiplies_works():
    measured = json.loads(MEASURED.read_text())
    assert judge_gpu(measured["idle"]).busy is None
    spinning = judge_gpu(measured["idle"] + measured["spin"])
    assert (spinning.work, spinning.busy) == (None, 9)
    assert judge_gpu(measured["spin"] + measured["work"]).work_kind == "GPU memory traffic"


@pytest.mark.parametrize("bus", [None, 0])
def test_power_decides_where_the_memory_bus_is_not_measured(bus):
    measured = json.loads(MEASURED.read_text())
    idle, spin, work = ([[row[0], bus, None, row[3]] for row in measured[name]] for name in ("idle", "spin", "work"))
    assert judge_gpu(idle + work + spin).ages(14) == {
        "work": 5,
        "work_kind": "GPU power draw",
        "busy": 0,
        "spinning": 4,
        "gpus": True,
    }


def test_a_small_gpu_that_only_wakes_up_is_not_working():
    assert judge_gpu([[0, None, None, 4], [96, None, None, 19]]).work is None


def test_what_a_server_does_to_answer_our_own_question_is_no_work():
    """Real SGLang, hung, moves 260 KB for each `/metrics`."""
    answering = {1: grown(copied=260 << 10, calls=5, cpu=0.2, faults=300)}
    before = Sample(10, {1: OLD}, {})
    assert advance(Activity(), before, Sample(11, answering, {}, asked=10.5)) == Activity()
    assert advance(Activity(), before, Sample(11, answering, {}, asked=9.5)).work == 11
