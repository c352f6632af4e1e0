"""The FastAPI application: the routes, the page's files, and errors in one form."""

import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Annotated, Any, get_args

import uvicorn
from fastapi import APIRouter, FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from cluster.common.errors import did_you_mean
from trainers.serve import questions
from trainers.serve.questions import Forecast, Question, Status
from trainers.serve.replies import Ask, Reply
from trainers.serve.web.batching import Batcher
from trainers.serve.web.guard import Guard

MOST_WAITING = 1000
STOP_SECONDS = 10

ROUTES: list[tuple[str, str, type[Question], str]] = [
    ("GET", "forecast", Forecast, "To whom will the subject do this? Or who, to the object?"),
    ("POST", "forecast", questions.ForecastBatch, "Many forecasts"),
    ("GET", "outlook", questions.Outlook, "Will it happen in a window of time, and how often?"),
    ("POST", "outlook", questions.OutlookBatch, "The first row of many outlooks"),
    ("GET", "watch", questions.Watch, "The watch list, beside that of one step earlier"),
    ("GET", "trend", questions.Trend, "The counts of past windows, and the outlook for the next"),
    ("GET", "history", questions.History, "How many events there were in each period"),
    ("GET", "names", questions.Names, "The busiest names, or those that fit a text"),
    ("GET", "predict", questions.Predict, "CLKGE: the best tails or heads of a fact"),
    ("POST", "predict", questions.PredictBatch, "CLKGE: many predictions"),
    ("GET", "neighbours", questions.Neighbours, "CLKGE: the entities with the nearest vectors"),
    ("GET", "status", Status, "The versions, the data's freshness and gaps, and the track record"),
]


class Answers(BaseModel):
    """The rows that the Python function returns, and what it says about them."""

    answers: list[dict[str, Any]]
    about: dict[str, Any]


class Refusal(BaseModel):
    error: str


class Dispatcher:
    """Passes questions on to the model, as long as not too many are waiting for it."""

    def __init__(self, ask: Ask) -> None:
        self._ask, self._batcher, self._waiting = ask, Batcher(ask), 0

    async def answer(self, question: Question) -> Reply:
        if self._waiting >= MOST_WAITING:
            return Reply.error(HTTPStatus.SERVICE_UNAVAILABLE, "The server is busy. Try again.")
        self._waiting += 1
        try:
            # One about another time may have to index another past, and would hold up its batch.
            if isinstance(question, Forecast) and question.at is None:
                return await self._batcher.answer(question)
            return (await self._ask([question]))[0]
        finally:
            self._waiting -= 1


def create_app(ask: Ask, token: str | None = None) -> FastAPI:
    # FastAPI's own pages for the API are left out, since they load scripts from another host.
    app = FastAPI(
        title="Tidegraph",
        version="1",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        exception_handlers={
            RequestValidationError: _invalid,
            HTTPException: _refused,
            Exception: _failed,
        },
    )
    app.add_middleware(Guard, token=token)
    dispatcher = Dispatcher(ask)

    # The guard checks the token. This only states it in the OpenAPI document.
    security = [Security(HTTPBearer(auto_error=False))] if token else []
    router = APIRouter(prefix="/api", dependencies=security, responses={"4XX": {"model": Refusal}})
    for method, name, kind, summary in ROUTES:
        router.add_api_route(
            f"/{name}",
            _endpoint(dispatcher, kind if method == "POST" else Annotated[kind, Query()]),
            methods=[method],
            operation_id=f"{name}_many" if method == "POST" else name,
            summary=summary,
            response_model=Answers,
        )
    app.include_router(router)

    @app.get("/health", operation_id="health", summary="Does the model answer?")
    async def health() -> Response:
        reply = await dispatcher.answer(Status())
        is_well = reply.status == HTTPStatus.OK
        return _response(reply._replace(body=b'{"status":"ok"}') if is_well else reply)

    app.mount("/", StaticFiles(packages=[("trainers.serve", "page")], html=True))
    return app


def run_until_stopped(app: FastAPI, listener: socket.socket) -> None:
    """At SIGINT or SIGTERM, finish the requests that are under way, and raise the signal again."""
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, timeout_graceful_shutdown=STOP_SECONDS
    )
    uvicorn.Server(config).run([listener])


def _endpoint(dispatcher: Dispatcher, annotation: Any) -> Callable[..., Awaitable[Response]]:
    """FastAPI reads from the annotation where the question is, and which fields it has."""

    async def endpoint(question: annotation) -> Response:
        return _response(await dispatcher.answer(question))

    return endpoint


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, media_type="application/json")


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    # A misspelled argument is also a missing one, and the misspelling says more.
    first = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    part, *path = first["loc"]
    name = ".".join(map(str, path))
    if first["type"] == "json_invalid" or (part == "body" and not path):
        message = "The body must be a JSON object, sent as application/json."
    elif first["type"] == "extra_forbidden":
        known = _arguments_of(request, in_query=len(path) > 1)
        message = f"There is no argument {name!r}.{did_you_mean(path[-1], known)}"
    else:
        message = f"{name}: {first['msg']}."
    return _response(Reply.error(HTTPStatus.BAD_REQUEST, message))


def _arguments_of(request: Request, in_query: bool) -> list[str]:
    """The arguments of the request's route, or those of one query in its batch."""
    asked = request.method, request.url.path.rpartition("/")[2]
    kind = next(kind for *route, kind, _ in ROUTES if tuple(route) == asked)
    if in_query:
        (kind,) = get_args(kind.model_fields["queries"].annotation)
    return list(kind.model_fields)


async def _refused(request: Request, error: HTTPException) -> Response:
    return _response(Reply.error(error.status_code, f"{error.detail}."))


async def _failed(request: Request, error: Exception) -> Response:
    """Starlette raises the error again afterwards, so its trace still reaches the log."""
    message = "The server has failed. Its log has the cause."
    return _response(Reply.error(HTTPStatus.INTERNAL_SERVER_ERROR, message))
