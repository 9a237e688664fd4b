import json
import os
import socket

import platformdirs

from rtdic.messaging.endpoints import SecureEndpoint
from rtdic.messaging.keys import KeyPair
from rtdic.pipeline.supervisor.run_registry import list_runs, register_run


def test_an_entry_has_the_stored_format_and_is_deleted_once_its_endpoint_is_closed():
    path = platformdirs.user_state_path("rtdic") / "running" / f"{os.getpid()}.json"
    keys = KeyPair.generate()
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with register_run(endpoint):
            assert json.loads(path.read_text())[1:] == [os.getpid(), endpoint]
        with register_run(SecureEndpoint.from_address(endpoint, keys)):
            (run,) = list_runs()
            assert json.loads(path.read_text()) == [
                run.start_time,
                os.getpid(),
                endpoint,
                keys.secret.decode(),
            ]
            server.close()
            assert list_runs() == [] and not path.exists()
