"""The fake engine, hiding `/tokenize` from vLLM's clients. The built-in generator still pays for each count.

Their tokenizer is not the fake's, so they would cut every prompt again, which they need not do with a real server.
"""

import sys
from typing import Any

from tests.support.fake_engine import launch
from tests.support.fake_engine.routes import Routes
from tests.support.fake_engine.web import Exchange


class _Routes(Routes):
    async def _tokenize(self, exchange: Exchange, body: dict[str, Any]) -> None:
        if "accept" in exchange.headers:  # The built-in generator sends no such header.
            exchange.send_json({"detail": "Not Found"}, 404)
        else:
            await super()._tokenize(exchange, body)


if __name__ == "__main__":
    launch.Routes = _Routes
    launch.main(sys.argv[1:])
