"""Runs an app as the process's main job."""

import ipaddress
import signal
import socket

import structlog
import uvicorn
from starlette.applications import Starlette


class _Server(uvicorn.Server):
    async def on_tick(self, counter: int) -> bool:
        app: Starlette = self.config.app  # type: ignore[assignment]
        return await super().on_tick(counter) or bool(app.state.catalogue.failures)


def run_server(
    app: Starlette, host: str, port: int, *, drain_seconds: int, has_token: bool
) -> None:
    """Returns after SIGTERM, once requests in flight are answered. Raises if a model fails."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listener:
        # Connections inherit it. Without it a response's body waits 40 ms behind its head.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        host, port = listener.getsockname()[:2]
        log = structlog.get_logger()
        config = uvicorn.Config(
            app, log_config=None, access_log=False, timeout_graceful_shutdown=drain_seconds
        )
        server = _Server(config)
        # uvicorn raises the signal again after draining, which would make that look like a crash.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        log.info("listening", host=host, port=port)
        if not has_token and not ipaddress.ip_address(host).is_loopback:
            log.warning("there is no token, so anyone who can reach this address can use it")
        server.run([listener])
    for failure in app.state.catalogue.failures.values():
        raise failure
    log.info("stopped")
