"""A model on Ray Serve: each replica unpickles it, and speaks the inference protocol.

`build` gives the application to deploy on a cluster. To try it on one machine, where Ray would
otherwise probe outside addresses as it starts, give it a network with only loopback:

    unshare --map-root-user --net sh
    ip link set lo up
    python -m examples.services.ray_serve MODEL &
    curl http://127.0.0.1:8000/v2/models/model
"""

import os
import signal
import socket
import sys
from collections.abc import Mapping

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

from starlette.applications import Starlette

import pipeline
from pipeline.serve import create_app


def build(arguments: Mapping[str, str]):
    from ray import serve

    @serve.deployment(num_replicas=2, max_ongoing_requests=32, ray_actor_options={"num_cpus": 1})
    @serve.ingress()
    class Replica:
        def __init__(self, model: pipeline.Model) -> None:
            self.model = model

        def __serve_build_asgi_app__(self) -> Starlette:
            return create_app({"model": self.model})

    # Ray counts a replica as one CPU, but does not confine it to one.
    return Replica.bind(pipeline.load(arguments["model"], threads=1))


def main(path: str) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit(f"error: this network has more than loopback.\n\n{__doc__}")
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # keeps every part on 127.0.0.1
    import ray
    from ray import serve

    ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": 8000})
        serve.run(build({"model": path}))
        print("serving at http://127.0.0.1:8000/v2/models/model", flush=True)
        signal.pause()
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
