"""`offerbook plan --html`, in real Chromium."""

import json
import re
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from tests.support.browser import opened
from tests.support.cli import run, run_json
from tests.support.offers import offer, stock


@pytest.fixture
def show(browser, tmp_path):
    def plan_and_open(job, *flags, **device):
        (tmp_path / "job.json").write_text(json.dumps(job))
        run("plan", tmp_path / "job.json", *flags, "--html", tmp_path / "plan.html")
        return opened(browser, tmp_path / "plan.html", **device)

    return plan_and_open


def totals(page):
    return page.locator("tfoot .number").all_inner_texts()


def figures(page, selector):
    return [Decimal(text.replace(",", "")) for text in page.locator(selector).all_inner_texts()]


def billed_by(page, cloud):
    texts = page.locator(f".item[data-cloud={cloud}] > span").all_inner_texts()
    return dict(zip(texts[::2], texts[1::2], strict=True))


def test_the_page_has_the_graph_and_the_costs_of_the_plan(show, sample, tmp_path):
    tasks = [
        {"name": "prepare", "resources": {"infra": "aws"}, "output_gb": 100},
        {"name": "train", "after": "prepare", "hours": 10, "resources": {"gpus": "H100-MEGA:8"}},
        {"name": "score", "after": ["prepare", "train"], "hours": 5, "resources": {"gpus": "T4"}},
    ]
    with show({"tasks": tasks}) as page:
        costs = [task["cost"] for task in run_json("plan", tmp_path / "job.json")["tasks"]]
        parts = [sum(cost[kind] for cost in costs) for kind in ("compute", "disk", "egress")]
        assert all(parts)
        assert list(map(float, figures(page, "tfoot .number"))) == pytest.approx(
            [*parts, sum(parts)], abs=0.011
        )
        assert totals(page)[-1] == f"{sum(parts):,.2f}"
        assert page.locator("#by-task span").all_inner_texts() == ["train", "score", "prepare"]
        tops = [box.bounding_box()["y"] for box in page.locator("#graph a").all()]
        assert tops[0] < tops[1] < tops[2]
        page.locator("#graph a").last.focus()
        assert page.get_attribute("#graph .lit", "d").count("M") == 2
        page.keyboard.press("Enter")
        expect(page.locator("tr:target th")).to_have_text("score")


def test_unknown_costs_are_never_plain_numbers(show):
    stock([offer("own", "box", 2.0), offer("aws", "m", 1.0)])
    tasks = [
        {"name": "first", "resources": {"infra": "own"}, "output_gb": 10},
        {"name": "second", "after": "first", "resources": {"infra": "aws"}},
    ]
    with show({"tasks": tasks}) as page:
        assert page.inner_text(".total").startswith("at least $3.0")
        assert totals(page) == ["3.00", "0.03+", "unknown", "3.03+"]
        assert page.locator("#task-0 .number").all_inner_texts()[-3] == "unknown"
        assert page.locator("#by-task b").all_inner_texts() == ["2.00+", "1.03+"]
        # The transfer whose rate is unknown is the sender's to bill.
        assert page.locator("#by-cloud b").all_inner_texts() == ["2.00+", "1.03"]
        assert billed_by(page, "own")["transfer for second"] == "unknown"
        assert "$2.00+" in page.text_content("#graph")
        not_launchable, unknown, *_ = page.locator(".notice").all_inner_texts()
        assert "first: Offerbook has no driver for own" in not_launchable
        assert "moving 10 GB from own" in unknown


def test_markup_in_names_stays_text(show):
    markup = '"></title></svg><img src=x onerror=alert(1)>$rows'
    stock([offer("own", markup, 2.0, region=markup)], source=markup)
    with show({"name": markup, "tasks": [{"name": markup}, {"after": markup}]}) as page:
        assert page.title() == f"Plan for {markup}"
        assert page.inner_text("#task-0").count(markup) == 4
        assert markup in page.inner_text("#request")
        assert page.locator("img").count() == 0


def test_a_thousand_tasks_are_all_there_on_a_phone(show, sample, tmp_path):
    shards = [{"name": f"shard{index}", "after": "split"} for index in range(998)]
    tasks = [
        {"name": "split"},
        *shards,
        {"name": "join", "after": [shard["name"] for shard in shards]},
    ]
    with show({"tasks": tasks}, viewport={"width": 360, "height": 740}) as page:
        assert page.locator("#graph a").count() == page.locator("tbody tr").count() == 1000
        corners = page.eval_on_selector_all(
            "#graph rect", "boxes => boxes.map(it => `${it.x.baseVal.value} ${it.y.baseVal.value}`)"
        )
        assert len(set(corners)) == 1000
        assert page.locator("#by-task span").last.inner_text() == "the other 990 tasks"
        assert page.locator("#reasons").bounding_box()["y"] < 5 * 740
        page.locator("#graph a").last.click()
        expect(page.locator("tr:target th")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (tmp_path / "plan.html").stat().st_size < 3_000_000


@pytest.fixture
def two_clouds():
    stock(
        [
            offer("aws", "m", 1.0),
            offer("aws", "p5", 60.0, "H100", 8, vcpus=192, memory_gib=2048),
            offer("lambda", "gpu_8x", 24.0, "H100", 8, vcpus=192, memory_gib=2048),
            offer("lambda", "gpu_1x", 1.0, "A10"),
            offer("aws", "small-host", 0.5, "A10", vcpus=2, memory_gib=8),
        ],
        observed_at="2026-01-01",
    )


PREPARE = {"name": "prepare", "resources": {"infra": "aws"}, "output_gb": 500}
TRAIN = {"name": "train", "after": "prepare", "hours": 25, "resources": {"gpus": "H100:8"}}
EITHER_GPU = {"resources": {"gpus": {"H100": 8, "A10": 1}}, "hours": {"H100": 1, "A10": 10}}


def test_each_item_is_under_the_cloud_that_bills_it(show, two_clouds):
    with show({"tasks": [PREPARE, TRAIN]}) as page:
        assert billed_by(page, "lambda") == {"machine for train": "600.00"}
        assert billed_by(page, "aws")["transfer for train"] == "45.00"
        assert page.locator("#by-cloud .bar > span").all_inner_texts() == ["lambda", "aws"]
        assert figures(page, "#by-cloud b") == [600, sum(figures(page, "[data-cloud=aws] .number"))]
        assert "transfer (billed by aws) $45.00" in page.inner_text("#reasons")


def test_the_page_shows_the_request_and_no_secret(show, two_clouds, tmp_path):
    ordered = {"gpus": "H100:8", "ordered": [{"infra": "lambda"}, {"infra": "aws"}]}
    train = TRAIN | {"resources": ordered, "secrets": {"TOKEN": "hunter2"}, "run": "login hunter2"}
    flags = ("--deadline", "30.5", "--as-of", "2026-01-02", "--block", "aws/eu-west-2")
    with show({"budget": 1200, "max_parallel": 2, "tasks": [PREPARE, train]}, *flags) as page:
        names, values = (page.locator(f"#request {tag}").all_inner_texts() for tag in ("dt", "dd"))
        assert dict(zip(names, values, strict=True)) == {
            "Goal": "least cost",
            "Budget": "$1,200.00",
            "Deadline": "30 h 30 min",
            "Planned as of": "2026-01-02 23:59 UTC",
            "Tasks at once": "at most 2",
            "Blocked": "aws/eu-west-2",
        }
        assert page.locator("#request p").all_inner_texts() == [
            "prepare infra: aws; hours: 1; output_gb: 500",
            "train accelerators: H100:8; ordered: (infra: lambda), then (infra: aws); hours: 25",
        ]
    assert "hunter2" not in (tmp_path / "plan.html").read_text()


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (
            {"resources": {"gpus": "H100:8", "ordered": [{"infra": "aws"}, {"infra": "lambda"}]}},
            "cheaper, but it is preference 2 in your order",
        ),
        ({"tasks": [EITHER_GPU], "minimize": "time", "budget": 15}, "over the budget of $15.00"),
        ({"tasks": [EITHER_GPU], "deadline_hours": 2}, "past the deadline"),
        ({"tasks": [PREPARE, TRAIN | {"hours": 1}]}, "egress +$45.00"),
        ({"resources": {"gpus": "A10"}}, "host: any would save"),
        ({"resources": {"gpus": "H100:8"}, "sweep": {"SEED": [1, 2, 3]}}, "more (compute +$36.0"),
    ],
    ids=["preference", "budget", "deadline", "transfer", "workable host", "sweep"],
)
def test_the_reasons_are_those_of_the_text_plan(show, two_clouds, tmp_path, job, reason):
    with show(job) as page:
        shown = page.locator("#reasons article :is(li, p)").all_inner_texts()
    printed = run("plan", tmp_path / "job.json").stdout.replace("`", "")
    said = re.findall(r"^  (Not.*)", printed, re.MULTILINE)
    assert sorted(line for line in shown if line.startswith("Not")) == sorted(said)
    assert any(reason in line for line in shown)


def test_a_lone_offer_is_given_no_invented_reason(show, two_clouds):
    with show({"resources": {"instance_type": "gpu_8x"}}) as page:
        assert "Nothing else fits" not in page.inner_text("#reasons")
        assert "Chosen: 1 x gpu_8x" in page.inner_text("#reasons")


def test_hours_read_as_hours_and_minutes_and_commands_as_code(show, two_clouds):
    spot = {"checkpoint_hours": "7m", "interruptions_per_day": 0.5}
    train = TRAIN | {"hours": {"H100:8": 25, "H200:8": "20h7m"}, "spot": spot}
    with show({"tasks": [PREPARE | {"hours": 0.005, "max_hours": 1.5}, train]}) as page:
        assert page.locator("#request p").all_inner_texts() == [
            "prepare infra: aws; hours: 18 s; max_hours: 1 h 30 min; output_gb: 500",
            "train accelerators: H100:8; hours: (H100:8: 25, H200:8: 20 h 7 min); "
            "spot: (checkpoint_hours: 7 min, interruptions_per_day: 0.5)",
        ]
        assert "over 25 h 7 min" in page.inner_text(".total")
        assert page.locator("[data-label=Takes]").all_inner_texts() == ["18 s", "25 h"]
        assert "`" not in page.inner_text("body")
        assert "offerbook refresh aws" in page.locator(".notice code").all_inner_texts()


def test_a_free_form_setting_that_ends_in_hours_stays_as_typed(show, two_clouds):
    arguments = {"max_hours": "2h", "nested": {1: 2}}
    with show({"resources": {"accelerator_args": arguments}}) as page:
        assert "max_hours: 2h, nested: (1: 2)" in page.inner_text("#request")


@pytest.mark.with_starter
def test_the_command_that_fills_a_gap_in_the_prices_is_code(tmp_path):
    run("plan", "--gpus", "H100:8", "--html", tmp_path / "plan.html")
    assert "prices with: <code>offerbook refresh aws" in (tmp_path / "plan.html").read_text()


def test_long_names_that_differ_in_the_middle_are_told_apart(show, two_clouds):
    names = [f"finetune-the-large-model-{rate}-on-the-whole-corpus" for rate in ("1e-4", "3e-4")]
    with show({"tasks": [{"name": name} for name in names]}) as page:
        for name, box in zip(names, page.locator("#graph a").all(), strict=True):
            assert "".join(box.locator(".name").all_text_contents()) == name
            frame = box.locator("rect").bounding_box()
            assert box.bounding_box() == pytest.approx(frame, abs=1)  # no text sticks out


def test_the_figures_shown_add_up(show):
    # Rounded one by one, 0.056 and 0.106 would read 0.06 + 0.11 = 0.16.
    stock([offer("lambda", "a", 0.056), offer("lambda", "b", 0.106), offer("aws", "c", 0.0149)])
    tasks = [{"name": name, "resources": {"instance_type": name}} for name in "abc"]
    for chosen in (tasks[:2], tasks):
        with show({"tasks": chosen}) as page:
            total = Decimal(re.search(r"\$([\d.]+)", page.inner_text(".total"))[1])
            *parts, totals = (
                figures(page, f"td[data-label={heading}]")
                for heading in ("Compute", "Disk", "Egress", "Total")
            )
            assert list(map(sum, zip(*parts, strict=True))) == totals
            for *rows, foot in (*parts, totals):
                assert sum(rows) == foot
            assert totals[-1] == total
            for bars in ("#by-task b", "#by-cloud b", "#by-cloud .number"):
                assert sum(figures(page, bars)) == total


def test_on_a_phone_the_costs_need_no_sideways_scrolling(show, two_clouds):
    with show({"tasks": [PREPARE, TRAIN]}, viewport={"width": 360, "height": 740}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.eval_on_selector("#tasks", "table => table.scrollWidth <= table.clientWidth")
        for cost in page.locator("td[data-label=Total], .bars b").all():
            box = cost.bounding_box()
            assert 0 < box["x"] < box["x"] + box["width"] <= 360
