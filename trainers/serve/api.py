"""The function behind the command. Ray and FastAPI are imported late, so `--help` is fast."""

import ipaddress
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Url
from trainers.serve.tokens import TOKEN_VARIABLE, read_token

if TYPE_CHECKING:
    from ray.serve import Application

BACKLOG = 1024


def serve(
    run: Url,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    data: Url | None = None,
    labels: Url | None = None,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Answer over HTTP from the run's newest model and events, until the process is interrupted.

    This process listens, and the model is a Ray Serve deployment on a running cluster or an
    embedded one. `data` and `labels` are those of `diffutkg.load` and `clkge.load`. `on_ready` is
    called with the page's address, once the model has loaded.
    """
    from trainers.serve.source import Source

    token = read_token()
    with _listening(host, port, has_token=token is not None) as listener:
        source = Source.checked(run, data, labels)
        from trainers.serve.on_ray import deployed_model
        from trainers.serve.web.app import create_app, run_until_stopped

        ip, port = listener.getsockname()[:2]
        # No other command can hold this address, so what has this name was left by a killed one.
        with deployed_model(source, f"tidegraph-{socket.gethostname()}-{ip}-{port}") as ask:
            app = create_app(ask, token)
            say(f"Serving {source.run}. Stop with Ctrl-C.")
            if on_ready:
                on_ready(_page_address(ip, port))
            run_until_stopped(app, listener)


def application(arguments: dict[str, str]) -> "Application":
    """Build the same service for Ray Serve's own proxy, as a RayService or `serve run` asks for it.

    `arguments` has `run`, and perhaps `data` or `labels`. The nodes need a token in their
    environment, since the proxy may listen anywhere.
    """
    from trainers.serve.on_ray import behind_proxy
    from trainers.serve.source import Source

    if "run" not in arguments or arguments.keys() - {"run", "data", "labels"}:
        raise InputError("The application takes `run`, and perhaps `data` or `labels`.")
    return behind_proxy(Source.checked(**arguments))


def _listening(host: str, port: int, has_token: bool) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"--port {port} must be from 0 to 65535.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (has_token or ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(
                f"Other machines could reach {host}, so it needs a token. Set {TOKEN_VARIABLE}, "
                "for example to the output of `openssl rand -hex 32`."
            )
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None


def _page_address(ip: str, port: int) -> str:
    address = ipaddress.ip_address(ip)
    if address.is_unspecified:
        return f"http://localhost:{port}/"
    return f"http://[{ip}]:{port}/" if address.version == 6 else f"http://{ip}:{port}/"
