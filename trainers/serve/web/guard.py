"""Who may ask, how large a request may be, and the headers that confine the page."""

import ipaddress
import secrets
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trainers.serve.tokens import TOKEN_VARIABLE

MOST_BYTES = 2**20
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Guard:
    """With a token, the API needs it. Without one, it is for this machine and its own page alone.

    The page's files and the health route hold no data, so a browser may load them without a token.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        # Behind Ray Serve's proxy, the path may begin with the application's route prefix.
        is_api = "/api/" in scope["path"]
        refusal = self._refusal_of_client(headers, is_api) or _refusal_of_body(headers)
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal_of_client(self, headers: Headers, is_api: bool) -> JSONResponse | None:
        if self._token:
            if is_api and not _presents(headers, self._token):
                refusal = _refusal(
                    HTTPStatus.UNAUTHORIZED, "Send the token as `Authorization: Bearer TOKEN`."
                )
                refusal.headers["WWW-Authenticate"] = "Bearer"
                return refusal
        # Another site can point its own name at 127.0.0.1, and is then no stranger to a browser.
        elif not _names_loopback(headers.get("host", "")):
            message = f"Ask for localhost. Under another name, the server needs {TOKEN_VARIABLE}."
            return _refusal(HTTPStatus.FORBIDDEN, message)
        elif is_api and _is_from_other_site(headers):
            return _refusal(HTTPStatus.FORBIDDEN, "A page of another site may not use this server.")
        return None


def _presents(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), token.encode())


def _names_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _is_from_other_site(headers: Headers) -> bool:
    """Only browsers send these two headers, and no page can change them."""
    own = f"http://{headers['host']}"
    is_own_fetch = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    return not is_own_fetch or headers.get("origin", own) != own


def _refusal_of_body(headers: Headers) -> JSONResponse | None:
    if "transfer-encoding" in headers:
        return _refusal(HTTPStatus.LENGTH_REQUIRED, "A request must state its Content-Length.")
    if int(headers.get("content-length", 0)) > MOST_BYTES:
        message = f"A request may have {MOST_BYTES:,} bytes."
        return _refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
    return None


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)
