import json

import pytest

from orchestrator.errors import InputError
from orchestrator.report.history import check_out, write_history
from orchestrator.verdict.history import history_of
from tests.support.runs import HOSTILE, in_browser, row
from tests.verdict.history.nights import commit, night, passing


def test_only_an_earlier_history_is_overwritten(tmp_path):
    night(tmp_path, 0, [passing()])
    write_history(tmp_path / "out", history_of([tmp_path]))
    check_out(tmp_path / "out")
    assert json.loads((tmp_path / "out/history.json").read_text()) == history_of([tmp_path]).to_json()
    (tmp_path / "out/history.json").unlink()
    for out in ("out", "out/index.html"):
        with pytest.raises(InputError, match="Choose another --out"):
            check_out(tmp_path / out)


@pytest.mark.slow
def test_the_page_draws_a_step_and_keeps_text_as_text_in_chromium(tmp_path):
    for n in range(10):
        other = row("other", "crash" if n == 7 else "pass", signature="s" * (n == 7), root_cause=HOSTILE)
        software = {"source": {"ref": "main", "commit": commit(n)}, "image": f"{HOSTILE}{n}"}
        cells = [passing(1000.0 if n < 5 else 800.0), other | {"axes": {HOSTILE: HOSTILE}}]
        night(tmp_path / "runs", n, cells, software, name=f"<img src=x>{n}")
    write_history(tmp_path / "report", history_of([tmp_path / "runs"]))
    script = """
        const seen = {states: texts("#cells .badge"), step: texts("#trends text.step"), dots: all(".point").length,
            commands: texts(".change pre"), failed: all("#cells rect.unmet").length};
        all("#cells button")[1].click();
        const search = page.getElementById("search");
        search.value = "flaky";
        search.oninput();
        return {...seen, left: texts("#cells button"), foreign: all("img, [onerror]").length,
            texts: ["#trends p", ".change li", ".change td"].map(query => texts(query).join())};"""
    seen = in_browser(tmp_path, script)
    assert all(HOSTILE in text for text in seen.pop("texts"))
    (command,) = seen.pop("commands")
    assert f"--good {commit(4)} --bad {commit(5)}" in command
    shown = {"states": ["got worse", "flaky"], "step": ["\u221220.0%"], "dots": 10, "failed": 1, "left": ["other"]}
    assert seen == shown | {"foreign": 0}
