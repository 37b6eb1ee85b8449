"""The HTML report, and the rendered comment, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from evalgate.records.trials import Reply, Trial, TurnReply
from evalgate.reports.comparing import compare
from evalgate.reports.escaping import visible
from evalgate.reports.formats import render
from tests.reports import gfm, picture, samples
from tests.reports.samples import HOSTILE, case, regressed, result, suite

pytestmark = pytest.mark.slow

CUT_OFF = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).map(String)"
TEXT_STARTS = """(node) => {
  const range = new Range();
  range.selectNodeContents(node);
  return range.getBoundingClientRect().left;
}"""


@pytest.fixture
def report(visit):
    return lambda subject, trials=samples.trials: visit(render(subject, "html", trials=trials))


def ids(page):
    return page.locator(".case:visible > summary strong").all_inner_texts()


def marked(page, side):
    pane = page.locator(".case .sides > div:visible", has=page.get_by_role("heading", name=side))
    expect(pane).to_have_count(1)
    return pane.locator("mark").all_text_contents()


def test_a_regression_opens_with_its_changed_words_marked(report):
    page = report(samples.broken())
    page.get_by_role("link", name="ret-2").click()
    expect(page.locator("h1")).to_have_text("REGRESSED: 3 stable cases regressed in support")
    assert ids(page)[:5] == ["ret-1", "ret-2", "ret-3", "ship-4", "tone-1"]
    assert marked(page, "Before") == ["any item within 30 days of", "a full refund"]
    assert marked(page, "Now") == ["most items soon after", "store credit"]


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ("返品は三十日以内です", "返品は七日以内です", ["七"]),
        ("a b c", "c a b", ["c "]),
        ("a " * 3000, "a " * 3000 + "b", ["b"]),
    ],
    ids=["no spaces", "moved", "very long"],
)
def test_changed_words(report, before, now, expected):
    failure = samples.Failure(check="equals", reason="", output=now)
    page = report(result(suite([regressed("a", baseline_output=before, failure=failure)])))
    assert marked(page, "Now") == expected


def test_an_open_case_has_every_trial_with_its_judges_reason(report):
    page = report(samples.broken(1))
    page.locator(".trial > summary").first.click()
    expect(page.locator(".trial > summary .badge")).to_have_text(["fail"] * 5 + ["pass"])
    expect(page.locator(".trial").last).to_contain_text("base, further trial")
    expect(page.locator(".trial .preview").first).to_have_text(samples.NOW)
    expect(page.get_by_text("The judge says fail.").first).to_be_visible()


def test_a_case_opens_without_stored_trials(report):
    expect(
        report(samples.broken(1), None).get_by_text("No trials are stored here.")
    ).to_be_visible()


def test_filters_and_search_narrow_together(report):
    page = report(samples.broken())
    page.get_by_role("button", name="1 fixed").click()
    page.get_by_role("button", name="1 flaky").click()
    assert ids(page) == ["ship-4", "tone-1"]
    page.get_by_label("Tag").select_option("tone")
    assert ids(page) == ["tone-1"]
    page.get_by_label("Tag").select_option("")
    page.get_by_role("searchbox").fill("JUDGE credit")
    assert ids(page) == ["tone-1"]
    page.get_by_role("searchbox").fill("zebra")
    expect(page.get_by_role("status")).to_have_text("No case matches.")


def test_a_search_finds_text_as_written_and_nothing_of_the_page_itself(report):
    odd = case("odd", passing_output='if a < b && "c":\n::done')
    page = report(result(suite([odd, case("plain")])), None)
    for words, found in (('< && "c" ::done', ["odd"]), ("span", []), ("expected", [])):
        page.get_by_role("searchbox").fill(words)
        assert ids(page) == found


def test_suites_with_the_same_ids_stay_apart(report):
    page = report(result(suite([case("1")], name="a"), suite([case("1")], name="b")))
    assert ids(page) == ["a / 1", "b / 1"]
    page.get_by_label("Suite").select_option("b")
    assert ids(page) == ["b / 1"]


def test_the_keyboard_reaches_everything(report):
    page = report(samples.broken())
    page.keyboard.press("/")
    page.keyboard.type("ok-1")
    for key in ("Tab", "Tab", "Tab", "Tab", "Tab", "Space", "Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", pressed=True)).to_have_text("6 unchanged")
    expect(page.locator(".case[open] > summary strong")).to_have_text("ok-10")


def test_the_theme_follows_the_system_until_it_is_chosen(report):
    page = report(samples.passing())
    light, dark = "rgb(245, 246, 248)", "rgb(14, 17, 22)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_label("Theme").select_option("light")
    expect(page.locator("body")).to_have_css("background-color", light)


def test_five_thousand_cases_are_drawn_a_page_at_a_time_and_all_searched(report):
    page = report(result(suite(samples.steady(5000))), None)
    expect(page.get_by_role("status")).to_have_text("Showing 20 of 5,000")
    for id in ("ok-1", "ok-2"):
        page.get_by_text(id, exact=True).click()
    page.get_by_role("button", name="Show more").click()
    assert len(ids(page)) == 220
    expect(page.locator(".case[open]")).to_have_count(2)
    page.get_by_role("searchbox").fill("ok-4999")
    assert ids(page) == ["ok-4999"]


@pytest.mark.parametrize("make", [samples.everything, samples.comparison, samples.history])
def test_hostile_text_stays_text_and_inside_the_page(report, make):
    page = report(make(HOSTILE), lambda suite: samples.trials(suite, HOSTILE))
    page.evaluate("document.querySelectorAll('.case').forEach((each) => (each.open = true))")
    expect(page.locator(".case > .body")).to_have_count(page.locator(".case").count())
    if make is not samples.history:
        assert visible(HOSTILE) in page.locator(".trial pre").all_text_contents()
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, a:not([href^='#'])").count() == 0
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_policy_stops_a_script_that_is_not_the_reports_own(browser):
    html = render(samples.passing(), "html")
    page = browser.new_page(offline=True)
    page.set_content(html.replace("<main>", "<main><script>window.hacked = 1</script>"))
    expect(page.locator(".case:visible")).to_have_count(20)
    assert page.evaluate("window.hacked") is None
    page.close()


def test_bars_are_as_long_as_their_pass_rates(report):
    track, bar = report(samples.broken()).locator(".bar").first.locator("rect").all()
    assert bar.bounding_box()["width"] / track.bounding_box()["width"] == pytest.approx(5 / 8, 0.01)


def test_history_plots_each_measured_commit(report):
    dots = report(samples.history()).get_by_label("Pass rate over commits").locator("circle").all()
    heights = [dot.bounding_box()["y"] for dot in dots]
    assert len(dots) == 7
    assert dots[heights.index(max(heights))].text_content() == "65% at 5abcdef Edit support 5"


def test_a_comparison_sets_the_variants_side_by_side(report):
    page = report(samples.comparison())
    page.get_by_role("button", name="2 differing").click()
    assert ids(page) == ["large-2", "large-1"]
    page.locator(".case > summary").first.click()
    assert marked(page, "fail small 0/5") == ["most items soon after", "store credit"]
    expect(page.locator(".trial")).to_have_count(10)


def test_a_hostile_comment_loads_nothing_and_keeps_its_end_in_view(visit):
    markdown = render(samples.everything(HOSTILE), "markdown")
    page = visit(f"<meta charset=utf-8>{gfm.to_html(markdown)}")
    assert page.locator("img, a, script").count() == 0
    expect(page.locator("body > p > sub").last).to_contain_text("evalgate check")


def test_the_broken_cases_are_named_on_the_first_screen(report):
    page = report(samples.broken(6, alike=False))
    links = page.locator("header a")
    expect(links).to_have_text([f"ret-{n}" for n in range(1, 7)])
    expect(links.last).to_be_in_viewport()
    links.last.click()
    expect(page.locator(".case[open] > summary strong")).to_have_text("ret-6")
    expect(page.locator(".case[open] mark").first).to_be_in_viewport()


def test_counts_follow_the_filter_which_the_address_holds(report):
    page = report(samples.broken())
    counts, opened = page.locator("#states button"), page.locator(".case[open] > summary strong")
    page.get_by_label("Tag").select_option("shipping")
    page.get_by_role("searchbox").press_sequentially("ok-1")
    page.get_by_text("ok-13", exact=True).click()
    assert page.url.endswith("#tag=shipping&search=ok-1&case=ok-13")

    page.reload()
    expect(counts).to_have_text(["0 regressed", "0 fixed", "0 flaky", "3 unchanged"])
    expect(opened).to_have_text("ok-13")
    expect(page.get_by_role("searchbox")).to_have_value("ok-1")

    page.go_back()
    expect(opened).to_have_count(0)
    page.go_back()
    expect(counts).to_have_text(["0 regressed", "1 fixed", "0 flaky", "5 unchanged"])
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.get_by_label("Tag")).to_have_value("shipping")


def test_an_address_opens_a_case_past_the_first_page_and_ignores_what_is_unknown(visit):
    html = render(result(suite(samples.steady(60))), "html")
    page = visit(html, "#case=ok-55&tag=none&state=none")
    expect(page.locator(".case[open] > summary strong")).to_be_in_viewport()
    expect(page.get_by_role("status")).to_have_text("Showing 56 of 60")


def test_text_reads_as_written_on_a_phone(report):
    name = "tests/evals/test_refunds.py::test_a_long_name[sale-items-and-gift-cards]"
    reason = "it lacks `a` and ```json"
    failure = samples.Failure(check="judge", reason=reason, output='{"id":12345678901234567890}')
    broken = regressed(name, input="هل يمكنني الإرجاع؟", baseline_output=None, failure=failure)
    page = report(result(suite([broken])), None)
    page.set_viewport_size({"width": 390, "height": 800})

    expect(page.locator(".case .as-written").first).to_contain_text(reason)
    asked, _, output = page.locator(".case .sides pre").all()
    assert output.text_content() == '{\n  "id": 12345678901234567890\n}'
    box = asked.bounding_box()
    assert asked.evaluate(TEXT_STARTS) > box["x"] + box["width"] / 3
    assert page.locator(".case > summary > :visible").evaluate_all(CUT_OFF) == []


def test_a_comment_keeps_the_direction_of_a_right_to_left_reply(visit):
    failure = samples.Failure(check="answer", reason="", output="לא, בתוך 30 יום.")
    broken = regressed("a", baseline_output="כן, בתוך 30 יום.", failure=failure)
    page = visit("<meta charset=utf-8>" + gfm.to_html(render(result(suite([broken])), "markdown")))
    expect(page.locator("td code:dir(rtl)")).to_have_text(
        ["כן", ", בתוך 30 יום.", "לא", ", בתוך 30 יום."]
    )


def test_five_variants_are_a_matrix_at_any_width(report):
    page = report(samples.comparison(more=3))
    expect(page.locator(".case").first.locator(".cell")).to_have_count(5)
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        names, cells = (
            page.locator(".columns .cells > *"),
            page.locator(".case:first-of-type .cell"),
        )
        lefts = [[each.bounding_box()["x"] for each in row.all()] for row in (names, cells)]
        assert lefts[0] == pytest.approx(lefts[1], abs=2)
        assert cells.evaluate_all(CUT_OFF) == []


def test_a_history_is_searched_and_filtered_and_its_axes_keep_their_size(report):
    page = report(samples.history())
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator(".plot text").first.bounding_box()["height"] >= 12
    page.get_by_role("searchbox").fill("5ABCDEF" * 5)
    expect(page.locator("tbody tr:visible")).to_have_count(2)
    page.get_by_label("Show").select_option("Got worse")
    page.reload()
    expect(page.get_by_role("status")).to_have_text("1 row matches.")
    expect(page.locator("tbody tr:visible")).to_contain_text("passing → failing")


def test_two_regressions_a_warning_and_the_command_fit_on_a_laptops_screen(visit, tmp_path):
    (folder := tmp_path / "demo").mkdir()
    page = visit(picture.comment_page(folder))
    expect(page.locator("h2")).to_contain_text("REGRESSED with 1 warning (removed): 2 stable")
    command = page.locator("pre", has_text="evalgate accept").bounding_box()
    # What a browser leaves of a screen 900 pixels high.
    assert command["y"] + command["height"] <= 780


def test_a_page_blocked_by_a_metric_names_its_cases_and_sorts_them(report):
    page = report(samples.blocked_by_metrics())
    fell, rose = [f"ok-{n}" for n in range(8)], [f"ok-{n}" for n in range(10, 20)]
    expect(page.locator("header a")).to_have_text(fell + rose)
    expect(page.locator("header a").last).to_be_in_viewport()
    rows = page.locator("section", has_text="Cases that moved").locator("tbody tr")
    expect(rows.first.locator("td")).to_have_text(["ok-0", "f1", "0.9", "0.1", "-0.8"])

    page.get_by_role("button", name="Now").click()
    expect(rows.first).to_contain_text("ok-19")
    page.get_by_role("button", name="Now").click()
    expect(rows.first).to_contain_text("ok-7")

    page.get_by_role("button", name="18 moved").click()
    assert ids(page) == fell + rose
    expect(page.locator(".case > summary").first).to_contain_text("f1 0.9 → 0.1")


def test_a_conversation_that_crashes_has_panes_for_before_and_now(report):
    crash = samples.Failure(check="crash", reason="KeyError", turn=2)
    before, now = (
        Reply(turns=[TurnReply(user="Hi", output="Hello"), TurnReply(user="Go", output=said)])
        for said in ("Done", "")
    )
    page = report(result(suite([regressed("a", failure=crash, difference=compare(before, now))])))
    expect(page.locator(".body > .sides h4", has_text="output ·")).to_have_text(
        ["Turn 2 (failed), output · Before", "Turn 2 (failed), output · Now"]
    )


def test_a_comparison_shows_the_turn_that_failed(report):
    failure = samples.Failure(check="contains", reason="", output="Who?", turn=1)
    runs = {"a": case("c", None, None), "b": case("c", None, None, 0, failure=failure)}
    variants = [samples.Variant(name=n, run=suite([c], name=n)) for n, c in runs.items()]

    def trials(run):
        status, said = ("pass", "Hello") if run.name == "a" else ("fail", "Who?")
        turns = [TurnReply(user="Hi", output=said), TurnReply(user="Bye", output="Bye")]
        return [Trial(case="c", status=status, reply=Reply(output="Bye", turns=turns))]

    page = report(samples.comparison().model_copy(update={"variants": variants}), trials)
    page.locator(".case > summary").click()
    expect(page.locator(".sides > div:has(.badge) pre")).to_have_text(["Hello", "Who?"])


def test_a_link_takes_the_focus_to_its_case_and_back_returns_it(report):
    page = report(samples.broken(6, alike=False))
    link = page.get_by_role("link", name="ret-5")
    link.press("Enter")
    expect(page.locator(".case[open] > summary")).to_be_focused()
    page.go_back()
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()


def test_back_keeps_the_place_in_a_list_that_was_lengthened(report):
    page = report(result(suite(samples.steady(300))), None)
    page.get_by_role("button", name="Show more").click()
    far = page.get_by_text("ok-150", exact=True)
    far.click()
    page.go_back()
    expect(page.locator(".case[open]")).to_have_count(0)
    expect(page.get_by_role("status")).to_have_text("Showing 220 of 300")
    expect(far).to_be_in_viewport()


@pytest.mark.parametrize(("count", "alike"), [(17, False), (21, True)])
def test_the_link_to_more_cases_scrolls_a_phone_to_them(report, count, alike):
    page = report(samples.broken(count, alike))
    page.set_viewport_size({"width": 390, "height": 500})
    page.get_by_role("link", name="and 9 more").click()
    expect(page.locator(".case > summary").first).to_be_in_viewport()
    assert len(ids(page)) == min(count, 20)


def test_every_case_and_trial_can_be_read_without_scripts(browser):
    page = browser.new_page(offline=True, java_script_enabled=False)
    page.set_content(render(samples.broken(1), "html", trials=samples.trials))
    page.locator(".case > summary").first.click()
    assert marked(page, "Now") == ["most items soon after", "store credit"]
    expect(page.locator(".case:visible")).to_have_count(18)
    page.close()


def test_a_flaky_case_sets_a_pass_beside_a_failure(report):
    page = report(samples.broken())
    page.get_by_text("tone-1", exact=True).click()
    assert marked(page, "A failing output") == ["most items soon after", "store credit"]


def test_a_link_opens_its_case_again_after_a_filter_hid_it(report):
    page = report(samples.broken())
    for _ in range(2):
        page.get_by_role("link", name="ret-2").click()
        expect(page.locator(".case[open] > summary strong")).to_have_text("ret-2")
        page.get_by_role("button", name="1 fixed").click()
        assert ids(page) == ["ship-4"]


@pytest.mark.parametrize("output", ['{"b": 1, "2": 2}', '{"a": 1, "a": 2}', '{"a": 1'])
def test_json_that_indenting_would_alter_is_shown_as_it_came(report, output):
    failure = samples.Failure(check="json", reason="", output=output)
    page = report(result(suite([regressed("a", baseline_output=None, failure=failure)])), None)
    expect(page.locator(".case .sides pre").last).to_have_js_property("textContent", output)
