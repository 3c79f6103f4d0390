"""The report in a real browser: its figures are those of result.json, and nothing is cut off on a phone or on paper."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import threshold_tasks as tt
from tests.stores import GOOD, WORSE, passed, scaled
from tests.support import CLINC, CONFIGS, REWARDS, SUPPORT, add_versions, write_config
from threshold_tasks.jobs.update import run
from threshold_tasks.reports.tables import write_csv

EXAMPLES = sorted(path.stem for path in CONFIGS.glob("*.yaml") if path.stem != "elicit")
A4_PIXELS = 703  # 210 mm, less the margins, at 96 to the inch.
CUT_OFF = """() => [...document.querySelectorAll("td, p, svg, svg text")].filter(element => {
    const box = element.getBoundingClientRect();
    const outer = (element.closest(".card") || element.ownerSVGElement || document.body).getBoundingClientRect();
    return box.width && (box.right > outer.right + 1 || box.left < outer.left - 1);
}).map(element => element.textContent)"""


@pytest.fixture
def opened(browser, here):
    """Open the report in an --out folder. Return the tab, and the result.json beside it."""
    tab = browser.new_page()

    def open_report(folder):
        tab.goto((here / folder / "report.html").as_uri())
        return tab, json.loads(Path(folder, "result.json").read_text())

    yield open_report
    tab.close()


def cells(tab, key):
    """A table's rows, each as a dict by column."""
    header = tab.locator(f"#{key} thead th").all_text_contents()
    rows = tab.eval_on_selector_all(
        f"#{key} tbody tr", "rows => rows.map(row => [...row.cells].map(c => c.textContent))"
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def tiles(tab):
    texts = tab.eval_on_selector_all(".tiles div", "all => all.map(tile => [...tile.children].map(c => c.textContent))")
    return {label: rest for label, *rest in texts}


def share(text):
    return pytest.approx(float(text.removesuffix("%")) / 100, abs=0.000501)


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_examples_report_has_the_results_figures_and_fits(client, opened, example):
    config = tt.load_config(CONFIGS / f"{example}.yaml")
    run(config)
    # The second run is on a ruined copy of the scores, so that most examples show a block.
    frame = None if config.cold_start else pd.read_csv(config.data.path)
    if frame is not None:
        columns = [name for name in frame if re.search("score|confidence|risk", name)]
        frame.loc[::2, columns] = frame[columns][::2].sample(frac=1, random_state=0).to_numpy()
    run(config, frame, out="out")
    tab, result = opened("out")

    shown = tiles(tab)
    for action, threshold in result["thresholds"].items():
        if f"threshold for {action}" in shown and not isinstance(threshold, str):
            assert float(shown[f"threshold for {action}"][0]) == pytest.approx(threshold, rel=1e-5)
    assert result["metrics"]["act_rate"] == share(shown["acts on"][0])
    if result["value"] is not None and result["measure"] in shown:
        assert float(shown[result["measure"]][0].replace(",", "")) == pytest.approx(result["value"], rel=1e-3)
    for key, word in (("segments", "segment"), ("classes", "class")):
        rows = cells(tab, key)
        assert {row[word] for row in rows} == set(result[key])
        assert all(result[key][row[word]]["metrics"]["act_rate"] == share(row["acts on"]) for row in rows)
    if result["verdict"] == "block":
        assert tab.locator("#opening p").first.inner_text().startswith(result["explanation"])
    assert not re.search(r"\b(nan|inf|None|Infinity|undefined|KS)\b|\de\+0|\d9{8}|[+]0\s|-100%", tab.inner_text("main"))

    for media, width in (("screen", 1280), ("screen", 600), ("screen", 390), ("print", A4_PIXELS)):
        tab.emulate_media(media=media)
        tab.set_viewport_size({"width": width, "height": 900})
        assert (tab.evaluate("document.documentElement.scrollWidth"), tab.evaluate(CUT_OFF)) == (width, [])
        assert all(svg.bounding_box()["width"] >= 320 for svg in tab.locator("svg").all())  # So its text is 11 px.


def test_a_block_says_what_broke_shows_the_rows_and_keeps_their_text_out_of_mlflow(client, cli, opened, shared):
    old, new = (pd.read_csv(shared / f"releases/clinc_v{version}.csv") for version in (3, 5))
    new.assign(text="=private " + new["id"]).to_csv("new.csv", index=False)
    add_versions(client, 2, distinct=True)
    live = passed(config := write_config(data=CLINC | {"segment": "domain"}), old, 1, promote=True)
    ran = cli(
        "run", config, "--data", "new.csv", "--model-version", 2, "--promote", "--out", "out", "--summary", "s.md"
    )
    tab, result = opened("out")
    for text in (ran.text, tab.inner_text("main"), Path("s.md").read_text()):
        order = [
            "better than version 1 overall, but worse in 'banking'",
            "Version 1 stays live",
            "Check their training",
        ]
        places = [text.index(words) for words in (*order, "approving would put version 2 live", "share of the loss")]
        assert places == sorted(places) and places[-1] < text.index("segment_regression")

    def earned(frame, threshold):
        return np.where(frame["expected"] == frame["predicted"], 1, -2) * (frame["confidence"] >= threshold)

    gain = earned(new, result["thresholds"]["act"]) - earned(old, live.threshold)
    assert (result["losses"]["worse"], result["losses"]["better"]) == ((gain < 0).sum(), (gain > 0).sum())
    banking = cells(tab, "lost-segments")[0]
    assert (banking["domain"], int(banking["rows worse"])) == (
        "banking",
        ((gain < 0) & (new["domain"] == "banking")).sum(),
    )
    confused = new[(gain < 0) & (new["expected"] != new["predicted"]) & (new["predicted"] != old["predicted"])]
    first = cells(tab, "confusions")[0]
    assert (
        int(first["rows"])
        == confused.value_counts(["expected", "predicted"])[first["should be"], first["now answered"]]
    )
    assert int(first["rows"]) == confused.value_counts(["expected", "predicted"]).max()

    worse = pd.read_csv("out/worse_rows.csv")
    assert set(worse["id"]) == set(new["id"][gain < 0]) and (worse["text"] == "'=private " + worse["id"]).all()
    stored = [path for path in Path().rglob("*") if path.is_file() and path.name not in ("new.csv", "worse_rows.csv")]
    assert len(stored) > 20 and not any(b"private" in path.read_bytes() for path in stored)


def test_an_unreachable_rule_says_what_the_old_threshold_and_an_approval_would_do(client, opened):
    config = write_config(objective={"maximize": "act_rate", "at_least": {"precision": 0.8, "act_rate": 0.4}})
    passed(config)
    assert run(config, WORSE, out="out").status == "infeasible"
    tab, result = opened("out")
    opening = tab.inner_text("#opening")
    assert "break the rule, with precision" in opening and "so that the system never acts" in opening
    assert "old threshold kept, which breaks the rule" in tab.inner_text("#outcomes")
    drawn = tab.locator("svg", has_text="Constraint on precision").text_content()
    assert "at least 80%" in drawn and f"closest {result['closest']['thresholds']['act']}" in drawn


def test_values_are_shown_under_one_objective_and_the_change_is_marked(client, opened):
    passed(write_config())
    stricter = write_config(objective={"rewards": REWARDS["rewards"] | {"wrong": -5}})
    value = passed(stricter, out="out").value
    tab, _ = opened("out")
    assert tiles(tab)["reward per row"] == [f"{value:.4g}", f"baseline {value:.4g}, retuned for today's objective"]
    assert "objective changed" in tab.locator("svg", has_text="Threshold, by run").text_content()
    assert "under another objective" in cells(tab, "history")[1]["value"]


def test_a_rescaled_segment_shows_its_own_move(client, opened):
    config = tt.load_config(CONFIGS / "per_segment.yaml")
    before, frame = passed(config).policy.segments, pd.read_csv(config.data.path)
    name = next(iter(before))
    frame.loc[frame[config.data.segment] == name, config.data.score] /= 2
    after = passed(config, frame, out="out").segments[name].threshold
    tab, _ = opened("out")
    row = next(row for row in cells(tab, "segments") if row["segment"] == name)
    assert float(row["threshold"]) == pytest.approx(after, rel=1e-5) != before[name]["act"]
    assert float(row["threshold before"]) == pytest.approx(before[name]["act"], rel=1e-5)
    assert "moved" in tab.inner_text("#opening") and "did not move" not in tab.inner_text("main")


def test_a_segments_table_has_one_measure_in_each_column(client, opened):
    rule = {"maximize": "act_rate", "at_least": {"precision": 0.6}}
    passed(config := write_config(data=SUPPORT | {"segment": "topic"}, objective=rule))
    frame = pd.read_csv(GOOD)
    frame.loc[(frame["topic"] == "billing") & (frame.index % 2 == 0), "correct"] = "no"
    frame["confidence"] **= 2
    run(config, frame, out="out")
    tab, result = opened("out")
    assert len({change["measure"] for change in result["segment_regressions"].values()}) == 2
    for row in cells(tab, "segments"):
        change = result["segment_regressions"][row["segment"]]
        filled = [title for title, cell in row.items() if title.startswith("change in") and cell != "-"]
        assert filled == [f"change in {change['measure']}"]


def test_large_thresholds_get_ticks_that_differ(client, opened):
    frame = scaled(100).assign(confidence=lambda rows: rows["confidence"] + 12_000)
    passed(write_config(), frame, out="out")
    ticks = opened("out")[0].locator("svg", has_text="Outcomes by").locator("text", has_text="12,").all_text_contents()
    assert len(set(ticks)) == len(ticks) > 2


def test_text_among_numbers_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(pd.DataFrame({"a": ["=1+1", -2, None], "b": [1.5, "@x", "-3"]}), tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text().splitlines() == ["a,b", "'=1+1,1.5", "-2,'@x", ",-3"]
