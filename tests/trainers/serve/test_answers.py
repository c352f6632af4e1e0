"""Every route answers as the library does, and refuses what it cannot answer."""

import asyncio
import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from inspect import signature

import pytest

import data_service
from cluster.common.errors import InputError
from data_service.lookup.loaded import LoadedData
from tests.trainers.diffutkg.forecasting.helpers import add, update
from tests.trainers.diffutkg.outlooks.helpers import ACTORS, date_of, ingest_days, named_events
from tests.trainers.serve.helpers import (
    ASK,
    PAIR,
    assert_same,
    get,
    listening,
    result_of,
    served,
    service_of,
)
from trainers import clkge, diffutkg
from trainers.clkge.answering.embeddings import Embeddings
from trainers.serve import questions
from trainers.serve.questions import Forecast
from trainers.serve.replies import Reply
from trainers.serve.web.app import MOST_WAITING, ROUTES, Dispatcher


@pytest.mark.parametrize(
    ("route", "question"),
    [
        ("forecast", ASK),
        ("forecast", {"object": "Court (Togo)", "relation": "141", "top": 2, "evidence": 0}),
        ("forecast", ASK | {"coverage": 0.8, "no_self": True, "at": "2025-02-20"}),
        ("outlook", {"rising": True}),
        ("outlook", PAIR | {"within": "2 weeks", "top": 2, "at": "2025-02-20"}),
        ("outlook", {"object": "Court (Benin)", "relation": ["visits", "riots"], "no_self": True}),
    ],
)
def test_a_question_gets_the_librarys_answer(client, model, route, question):
    assert_same(get(client, route, **question), result_of(getattr(model, route)(**question)))


def test_names_and_history_are_those_of_the_store(client, with_outlook):
    data = data_service.load(with_outlook / "store")
    assert_same(get(client, "names", text="pol", top=2), data.names("pol", top=2))
    question = PAIR | {"relation": ["visits"], "both_ways": True, "period": "week"}
    assert_same(get(client, "history", **question), data.history(**question))


@pytest.mark.parametrize("route", ["forecast", "outlook"])
def test_a_batch_gets_the_librarys_answers(client, model, route):
    queries = [ASK, {"subject": "nobody", "relation": "visits"}, ASK | {"time": 50}]
    reply = client.post(f"api/{route}", json={"queries": queries, "skip_unknown": True}).json()
    assert_same(reply, result_of(getattr(model, f"{route}_many")(queries, skip_unknown=True)))
    assert reply["about"]["unknown"] == ["nobody"]


def test_a_clkge_run_answers_as_its_library_does(clkge_run, labels):
    model = clkge.load(clkge_run, labels=labels)
    with served(clkge_run, labels=labels) as client:
        question = {"tail": "Ann", "relation": "knows", "top": 3, "hide_known": True}
        assert get(client, "predict", **question) == model.predict(**question).as_json()
        assert get(client, "neighbours", entity="Bob") == model.neighbours(entity="Bob").as_json()
        queries = [{"head": "e1", "relation": "r0"}, {"tail": "e3", "relation": "r1"}]
        reply = client.post("api/predict", json={"queries": queries, "top": 2}).json()
        assert reply["answers"] == model.predict_many(queries, top=2).to_pylist()
        assert get(client, "names", text="ann")["answers"][0]["name"] == "e1"

        status, metrics = (
            get(client, "status"),
            json.loads((clkge_run / "metrics.json").read_text()),
        )
        assert status["about"]["test"]["mrr"] == metrics["test"]["mrr"]
        assert [row["mrr"] for row in status["answers"]] == metrics["matrix"][-1]
        refusal = client.get("api/forecast", params=ASK)
        assert (refusal.status_code, "CLKGE run" in refusal.json()["error"]) == (404, True)


def test_forecasts_that_arrive_together_share_a_call_and_each_gets_its_own(with_outlook, model):
    asked = [
        {role: actor, "relation": "visits", "top": top}
        for actor in ACTORS
        for role, top in (("subject", 3), ("object", 3), ("subject", 5))
    ]
    asked[4:4] = [ASK | {"subject": "nobody"}, ASK | {"top": 0}]
    sizes = []

    async def ask_all(service):
        async def counted(batch):
            sizes.append(len(batch))
            return await service.ask(batch)

        dispatcher = Dispatcher(counted)
        return await asyncio.gather(*(dispatcher.answer(Forecast(**one)) for one in asked))

    with service_of(with_outlook / "run") as service:
        replies = asyncio.run(ask_all(service))
    assert sizes == [len(asked)]
    assert [at for at, reply in enumerate(replies) if reply.status != 200] == [4, 5]
    for question, reply in zip(asked, replies, strict=True):
        if reply.status == 200:
            assert_same(json.loads(reply.body), result_of(model.forecast(**question)))


def test_requests_beyond_those_that_may_wait_are_turned_away_and_a_failed_batch_stops_no_other():
    batches = []

    async def ask(batch):
        batches.append(batch)
        if len(batches) == 1:
            raise RuntimeError
        return [Reply(200, b"")] * len(batch)

    async def ask_all():
        dispatcher = Dispatcher(ask)
        requests = [dispatcher.answer(Forecast(**ASK)) for _ in range(MOST_WAITING + 5)]
        return await asyncio.gather(*requests, return_exceptions=True)

    outcomes = Counter(getattr(reply, "status", "failed") for reply in asyncio.run(ask_all()))
    failed = len(batches[0])
    assert outcomes == {"failed": failed, 200: MOST_WAITING - failed, 503: 5}


@pytest.mark.parametrize("ends", [PAIR, {"object": "Court (Benin)"}])
def test_a_trend_counts_reports_in_windows_that_end_where_the_outlook_starts(client, model, ends):
    reply = get(client, "trend", **ends, relation="visits", windows=20)
    *_, last = rows = reply["answers"]
    assert (len(rows), last["from"], last["until"]) == (9, date_of(53), date_of(59))
    assert [row["covered"] for row in rows] == [pytest.approx(4 / 7), *[1] * 8]
    times = [
        time
        for subject, relation, target, time in named_events(range(60))
        if ends.items() <= {"subject": subject, "object": target}.items() and "visits" in relation
    ]
    assert len(set(times)) < len(times)
    for row in rows:
        assert row["count"] == sum(row["from"] <= time <= row["until"] for time in times)
    (ahead,) = model.outlook(**PAIR, relation="visits", evidence=0).to_pylist()
    assert reply["about"]["outlook"] == (ahead if ends == PAIR else None)


def test_the_watch_list_says_what_the_last_step_has_changed(copies):
    store, run = copies
    options = {"rising": True, "top": 4}
    before = diffutkg.outlook(run, **options).to_pylist()
    burst = [["Hermit", "riots against (145)", "Court (Chad)", date_of(60)]] * 60
    add(store, named_events([60]) + burst)
    with served(run) as client:
        reply = get(client, "watch", **options)
    assert_same(
        reply | {"answers": [dict(list(row.items())[1:-3]) for row in reply["answers"]]},
        result_of(diffutkg.outlook(run, **options)),
    )
    first = reply["answers"][0]
    assert (first["subject"], first["object"], first["previous_rank"]) == (
        "Hermit",
        "Court (Chad)",
        None,
    )
    assert first["previous_expected"] < first["expected"]
    earlier = [row for row in reply["answers"] if row["previous_rank"]] + reply["about"]["left"]
    earlier.sort(key=lambda row: row["previous_rank"])
    assert [(r["subject"], r["object"]) for r in earlier] == [
        (r["subject"], r["object"]) for r in before
    ]
    for row, old in zip(earlier, before, strict=True):
        assert row.get("previous_expected", old["expected"]) == pytest.approx(old["expected"], 1e-4)


def test_the_status_has_the_versions_the_gaps_and_the_track_record(copies):
    store, run = copies
    ingest_days(store, [63, 64])
    update(run)
    with served(run) as client:
        status = get(client, "status")
        trend = get(client, "trend", **PAIR, within=1, windows=6)["answers"]
    about, metrics = status["about"], json.loads((run / "metrics.json").read_text())
    assert (about["model_version"], about["store_version"], about["problem"]) == (2, 2, None)
    assert (about["last_event"], about["time"]) == (date_of(64), date_of(65))
    assert about["gaps"] == [{"from": f"{date_of(60)}T00:00", "until": f"{date_of(62)}T23:59"}]
    assert [row["count"] is None for row in trend] == [False, True, True, True, False, False]
    known_until = datetime.now(UTC) - timedelta(seconds=about["data_age_seconds"])
    assert known_until.date().isoformat() in (date_of(64), date_of(65))

    test, online = status["answers"]
    assert (test["mrr"], test["baseline"]["mrr"]) == (
        metrics["test"]["mrr"],
        metrics["baseline"]["test"]["mrr"],
    )
    (recorded,) = metrics["online"]
    assert (online["mrr"], online["baseline"]["mrr"]) == (
        recorded["mrr"],
        recorded["baseline"]["mrr"],
    )


@pytest.mark.parametrize(
    ("route", "question"),
    [
        ("forecast", ASK | {"subject": "polise (benin)"}),
        ("forecast", ASK | {"object": "Hermit"}),
        ("forecast", ASK | {"coverage": 2}),
        ("forecast", ASK | {"evidence": -1}),
        ("forecast", ASK | {"at": "2025-01-01"}),
        ("forecast", ASK | {"at": "soon"}),
        ("outlook", {"subject": "police"}),
        ("outlook", {"within": "9999"}),
    ],
)
def test_a_bad_question_gets_the_librarys_message(client, model, route, question):
    with pytest.raises(InputError) as raised:
        getattr(model, route)(**question)
    response = client.get(f"api/{route}", params=question)
    assert (response.status_code, response.json()) == (400, {"error": str(raised.value)})


@pytest.mark.parametrize(
    ("route", "question", "message"),
    [
        ("forecast", {"subject": "Hermit"}, "relation: Field required"),
        ("forecast", {"subject": "Hermit", "relaton": "visits"}, "Did you mean 'relation'?"),
        ("status", {"": 1}, "no argument ''"),
        ("forecast", ASK | {"top": "many"}, "top: Input should be a valid integer"),
        ("forecast", ASK | {"top": questions.MOST_TOP + 1}, "less than or equal to 1000"),
        ("forecast", ASK | {"subject": "x" * 1001}, "at most 1000 characters"),
        ("outlook", {"relation": ["visits"] * 51}, "at most 50 items"),
        ("trend", {"windows": 401}, "less than or equal to 400"),
        ("history", {"since": "1000", "period": "day"}, "10,000 is the most"),
        *(
            (route, {key: "store"}, "no argument")
            for route in ("outlook", "names")
            for key in ("run", "data", "labels", "out")
        ),
    ],
)
def test_other_arguments_and_sizes_are_refused(client, route, question, message):
    response = client.get(f"api/{route}", params=question)
    assert response.status_code == 400
    assert message in response.json()["error"]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("forecast", {"queries": []}, "no queries"),
        ("forecast", {"queries": [ASK, {"relation": "visits"}]}, "Query 1: give either"),
        ("forecast", {"queries": [ASK | {"tme": 3}]}, "'queries.0.tme'. Did you mean 'time'?"),
        ("forecast", {"queries": [ASK] * 1001}, "at most 1000 items"),
        ("forecast", {"queries": [ASK] * 1000, "evidence": 64}, "200,000 are the most"),
        (
            "forecast",
            {"queries": [ASK] * 1000, "evidence": 64, "top": 1, "coverage": 0.999},
            "200,000",
        ),
        ("forecast", {"queries": [ASK | {"time": day} for day in range(9, 18)]}, "8 are the most"),
        ("outlook", {"queries": [{"subject": "Hermit", "object": "?"}] * 51}, "50 are the most"),
        ("outlook", [ASK], "must be a JSON object"),
    ],
)
def test_a_bad_batch_is_refused(client, route, body, message):
    response = client.post(f"api/{route}", json=body)
    assert response.status_code == 400
    assert message in response.json()["error"]


def test_an_unforeseen_failure_is_an_error_of_the_usual_form():
    async def ask(batch):
        raise RuntimeError("a detail for the log")

    with listening(ask) as client:
        response = client.get("api/forecast", params=ASK)
    assert (response.status_code, list(response.json())) == (500, ["error"])
    assert "detail" not in response.text


def test_a_batch_cannot_name_a_file_although_the_library_takes_one(client, model, tmp_path):
    file = tmp_path / "queries.csv"
    file.write_text("subject,relation\nHermit,visits\n")
    assert len(model.forecast_many(str(file)))
    response = client.post("api/forecast", json={"queries": str(file)})
    assert (response.status_code, "valid list" in response.text) == (400, True)


def test_openapi_has_each_route_with_the_librarys_argument_names(client, model):
    paths = client.get("api/openapi.json").json()["paths"]
    assert all(method.lower() in paths[f"/api/{name}"] for method, name, *_ in ROUTES)
    functions = {
        "forecast": model.forecast,
        "outlook": model.outlook,
        "history": LoadedData.history,
        "names": LoadedData.names,
        "predict": Embeddings.predict,
        "neighbours": Embeddings.neighbours,
    }
    for route, function in functions.items():
        documented = {one["name"] for one in paths[f"/api/{route}"]["get"]["parameters"]}
        assert documented == signature(function).parameters.keys() - {"self"}
    assert client.get("health").json() == {"status": "ok"}
