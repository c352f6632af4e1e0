"""The page in a real browser. Every test also fails on a script error or a request elsewhere."""

import csv
import re
import shutil
from dataclasses import replace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from cluster.storage.folder import Folder
from tests.support import unavailable, wait_until
from tests.trainers.diffutkg.forecasting.helpers import add, update
from tests.trainers.diffutkg.outlooks.helpers import date_of, ingest_days
from tests.trainers.serve.helpers import PAIR, TOKEN, get, served
from trainers import clkge
from trainers.runs.saved_model import SavedModel

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
MARKUP = '=1+1,<img src="x" onerror="alert(1)">#&?'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        unavailable("`chromium` is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    faults = []

    def check_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)  # Such as a breach of the Content-Security-Policy.

    def check_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            faults.append(request.url)

    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", check_message)
        page.on("request", check_request)
        yield page
    assert not faults


def visit(page, client, view="", **parameters):
    page.goto("about:blank")
    page.goto(f"{client.base_url}#/{view}?{urlencode(parameters)}")
    expect(page.get_by_role("main")).to_have_attribute("aria-busy", "false")
    assert not re.search(r"\b(undefined|NaN|null|false)\b|\[object", page.inner_text("body"))


def card(page, title):
    return page.get_by_role("region", name=title)


def csv_of(page, title):
    with page.expect_download() as download:
        card(page, title).get_by_role("button", name="CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_watch_list_shows_the_servers_rows_and_its_options_are_in_the_url(page, client):
    visit(page, client)
    reply = get(client, "watch", rising=True, top=20)
    pairs = [f"{row['subject']} → {row['object']}" for row in reply["answers"]]
    expect(card(page, "Outlook for 2 – 8 Mar 2025").locator("td > a")).to_have_text(pairs)
    rows = csv_of(page, "Outlook for")
    assert [float(row["rise"]) for row in rows] == [row["rise"] for row in reply["answers"]]
    moved = card(page, "What the events of 1 Mar 2025 changed").get_by_role(
        "group", name="Moved most"
    )
    assert moved.get_by_role("link").first.inner_text() in pairs

    page.get_by_role("link", name="30 days").click()
    expect(card(page, "Outlook for 2 – 31 Mar 2025")).to_be_visible()
    expect(page.get_by_role("link", name="30 days")).to_be_focused()
    page.get_by_role("combobox", name="Kind of event").fill("protest")
    page.keyboard.press("Enter")
    shared = card(page, re.compile(r"31 Mar 2025: protests"))
    expect(shared).to_be_visible()
    page.reload()
    expect(shared).to_be_visible()


def test_the_keyboard_alone_leads_from_a_search_to_an_actor_and_a_pair(page, client):
    visit(page, client)
    page.keyboard.press("/")
    page.keyboard.type("pol")
    found = [row["name"] for row in get(client, "names", text="pol", kind="entity")["answers"]]
    # The list for "po" may look the same, but nothing is selected on it after the last letter.
    expect(page.get_by_role("option", selected=True)).to_have_count(1)
    expect(page.get_by_role("option").locator("bdi")).to_have_text(found)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(found[1])
    expect(page.get_by_role("heading", level=1)).to_be_focused()

    partners = get(client, "outlook", subject=found[1], no_self=True)["answers"]
    expect(card(page, "Likely partners").get_by_role("link")).to_have_text(
        [row["object"] for row in partners]
    )
    for title in ("Likely kinds of event", "to whom?", "Evidence", "With anyone"):
        assert csv_of(page, title)

    page.get_by_role("combobox", name="Kind of event").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(
        f"{found[1]} → {partners[0]['object']}"
    )
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text(found[1])


def test_a_pairs_chart_runs_on_into_the_outlook_and_its_interval(page, client):
    visit(page, client, "pair", **PAIR)
    trend = get(client, "trend", **PAIR)
    past, ahead = trend["answers"][1:], trend["about"]["outlook"]
    chart = card(page, "All kinds of event").get_by_role("img")
    expect(chart.locator("circle.past")).to_have_count(len(past))

    def number(selector, attribute, position=0):
        return float(chart.locator(selector).nth(position).get_attribute(attribute))

    zero = number("line.grid", "y1")
    unit = (zero - number("circle.past", "cy", -1)) / past[-1]["count"]
    drawn = [number("line.range", "y1"), number("circle.ahead", "cy"), number("line.range", "y2")]
    assert [(zero - y) / unit for y in drawn] == pytest.approx(
        [ahead[key] for key in ("low", "expected", "high")]
    )
    assert number("circle.ahead", "cx") > number("circle.past", "cx", -1)
    assert float(csv_of(page, "All kinds of event")[-1]["expected"]) == ahead["expected"]


def test_only_web_addresses_become_links(page, client):
    """`ingest` keeps no other, so they are put into the server's reply."""
    links = [
        "https://www.news.example/a?b=1",
        "javascript:alert(1)",
        "data:text/html,x",
        "//news.example",
    ]

    def with_links(route):
        reply = route.fetch().json()
        for event in reply["answers"][0].get("evidence", [])[:1]:
            event["links"] = links
        route.fulfill(json=reply)

    page.route("**/api/outlook?*", with_links)
    visit(page, client, "pair", **PAIR)
    evidence = card(page, "Evidence")
    expect(evidence.get_by_role("link")).to_have_text(["news.example"])
    expect(evidence.get_by_role("link")).to_have_attribute("href", links[0])
    expect(evidence).to_contain_text(" ".join(links[1:]))


def test_an_open_page_moves_on_by_itself_and_a_name_stays_text(page, copies):
    store, run = copies
    page.clock.install()
    with served(run, check_seconds=0.05) as client:
        visit(page, client)
        csv_of(page, "Outlook for")  # Only typing holds the page back, and not a focused button.
        add(store, [[MARKUP, "visits (042)", "Hermit", date_of(60)]] * 60)
        wait_until(lambda: get(client, "status")["about"]["store_version"] == 2, 60)
        page.clock.fast_forward(11_000)
        expect(page.get_by_role("status")).to_contain_text("Events up to 2 Mar 2025")
        newcomer = page.get_by_role("group", name="New on the list").get_by_role(
            "link", name=MARKUP
        )
        expect(newcomer).to_be_visible()
        assert f"'{MARKUP}" in [row["subject"] for row in csv_of(page, "Outlook for")]
        newcomer.click()
        page.get_by_role("heading", level=1).get_by_role("link", name=MARKUP).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        expect(page.get_by_role("main").locator("img")).to_have_count(0)
    page.clock.fast_forward(11_000)
    expect(page.get_by_role("status")).to_contain_text("The server cannot be reached")


def test_the_track_record_has_the_baseline_the_updates_and_the_gaps(page, copies):
    store, run = copies
    for days in ([60, 61], [64, 65, 66]):
        ingest_days(store, days)
        update(run)
    with served(run) as client:
        visit(page, client, "record")
        test, *updates = get(client, "status")["answers"]
    own, baseline = (f"{scores['hits@1']:.0%}" for scores in (test, test["baseline"]))
    expect(page.locator(".figures dd").first).to_have_text(f"{own}baseline: {baseline}")
    expect(card(page, "update by update").locator("circle.baseline")).to_have_count(2)
    expect(card(page, "Gaps").get_by_role("cell")).to_have_text(
        ["4 Mar 2025, 00:00", "5 Mar 2025, 23:59"]
    )
    expect(card(page, "How fresh")).to_contain_text("8 Mar 2025")
    expect(card(page, "What a probability means")).to_contain_text("last 90 days")
    assert float(csv_of(page, "All scores")[0]["baseline_mrr"]) == updates[-1]["baseline"]["mrr"]


def test_every_view_fits_a_phone_and_every_table_has_a_csv(page, client):
    page.set_viewport_size({"width": 360, "height": 700})
    actor = {"name": "Court (Benin)", "role": "object", "relation": "visits", "within": 1}
    for view, parameters in (("", {}), ("pair", PAIR), ("actor", actor), ("record", {})):
        visit(page, client, view, **parameters)
        expect(page.get_by_role("alert")).to_have_count(0)
        for part in page.locator("html, .scrolls").all():
            assert part.evaluate("node => node.scrollWidth <= node.clientWidth")
        with_table = page.locator(".card:has(table)")
        assert with_table.count() == with_table.get_by_role("button", name="CSV").count() > 0


def test_a_bad_address_gets_a_plain_message(page, client):
    for view, parameters, message in (
        ("actor", {"name": "hermitt"}, "Did you mean 'Hermit'?"),
        ("pair", {"subject": "Hermit"}, "lacks one of the pair's two actors"),
        ("constructor", {}, "no such view"),
    ):
        visit(page, client, view, **parameters)
        expect(page.get_by_role("alert")).to_contain_text(message)


def test_a_model_without_an_outlook_has_histories_and_forecasts(page, copies):
    _, run = copies
    saved = SavedModel.find(Folder.at(run) / "model")
    replace(saved, manifest=saved.manifest.without("companion")).republish(saved.folder)
    with served(run) as client:
        visit(page, client, "record")
        visit(page, client)
        expect(page.get_by_role("alert")).to_contain_text("no outlook")
        visit(page, client, "actor", name="Police (Benin)", relation="visits")
        expect(card(page, "With anyone").locator("circle.past")).to_have_count(60)
        card(page, "to whom?").get_by_role("link").first.click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("Police (Benin) →")
        expect(page.get_by_role("heading", level=2)).to_have_text(["visits (042)"])


def test_a_clkge_run_behind_a_token_shows_predictions_and_neighbours(page, clkge_run, labels):
    model = clkge.load(clkge_run, labels=labels)

    def shown(answers):
        return [row["label"] or row["entity"] for row in answers]

    with served(clkge_run, TOKEN, labels=labels) as client:
        visit(page, client)
        page.get_by_label("Token").fill("not-the-token")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("refused")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Ann").click()
        neighbours = model.neighbours(entity="Ann", top=15)
        expect(card(page, "Neighbours").get_by_role("link")).to_have_text(shown(neighbours))
        page.get_by_role("link", name="knows").click()
        expect(card(page, "Ann → knows → ?")).to_be_visible()
        page.get_by_role("link", name="To it").click()
        answers = model.predict(tail="Ann", relation="knows", top=15)
        expect(card(page, "? → knows → Ann").get_by_role("link")).to_have_text(shown(answers))
        assert TOKEN not in page.url
        visit(page, client, "record")
        assert len(csv_of(page, "Snapshot by snapshot")) == 4


def test_a_page_of_another_site_gets_no_answer(browser, client):
    """To a browser, the same server under its other name is another site."""
    with browser.new_context(bypass_csp=True) as context:
        page, address = context.new_page(), f"{client.base_url}api/status"
        page.goto(f"http://localhost:{client.base_url.port}/health")
        script = "(url) => fetch(url).then((reply) => reply.status, () => 'refused')"
        assert page.evaluate(script, "/api/status") == 200
        assert page.evaluate(script, address) == "refused"
        with page.expect_response(address) as response:
            page.evaluate("(url) => { location.href = url }", address)
        assert response.value.status == 403
