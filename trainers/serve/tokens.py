"""The token that clients must present, which only the environment can give."""

import os
import re

from cluster.common.errors import InputError

TOKEN_VARIABLE = "TIDEGRAPH_SERVE_TOKEN"
SHORTEST_TOKEN = 16


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    # Other characters would not survive in a header.
    if token and not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},}}", token):
        raise InputError(
            f"{TOKEN_VARIABLE} must have {SHORTEST_TOKEN} or more ASCII characters, and no space."
        )
    return token or None
