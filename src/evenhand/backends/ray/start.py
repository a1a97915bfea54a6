"""`ray start`, with this machine's address given wherever Ray would look for it."""

import os
import sys

_DISCOVERS = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def main(address: str, arguments: list[str]) -> None:
    # `ray start --address` refuses this setting, though the processes that it starts take it.
    setting = os.environ.pop(_DISCOVERS)
    from ray._private import services
    from ray.scripts import scripts

    os.environ[_DISCOVERS] = setting
    vars(services)["node_ip_address_from_perspective"] = lambda *_, **__: address
    scripts.cli(["start", f"--node-ip-address={address}", *arguments])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
