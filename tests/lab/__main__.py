"""The lab's command line."""

import argparse
import sys

from tests.lab import LabError, down, up


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description="SSH and Docker hosts on this machine.")
    commands = parser.add_subparsers(dest="command", required=True)
    start = commands.add_parser("up", help="start or adjust the lab, and print the path of its topology")
    start.add_argument("--hosts", type=int, default=2, metavar="N", help="how many hosts (default: 2)")
    start.add_argument("--bastion", action="store_true", help="the topology reaches the hosts through the bastion")
    start.add_argument("--no-engines", action="store_true", help="hosts run only sshd")
    stop = commands.add_parser("down", help="remove the lab")
    stop.add_argument("--all", action="store_true", help="remove its cached images too")
    options = parser.parse_args()
    try:
        if options.command == "up":
            lab = up(options.hosts, engines=not options.no_engines)
            print(lab.jump_topology if options.bastion else lab.topology)
        else:
            down(images=options.all)
    except ValueError as error:
        parser.error(str(error))
    except LabError as error:
        print(error, file=sys.stderr)
        return 3
    return 0


if __name__ == "__main__":
    sys.exit(main())
