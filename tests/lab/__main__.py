"""The labs' command line."""

import argparse
import sys

from tests.lab import LabError, down, kubernetes, programs, slurm, up

_SCHEDULERS = {"slurm": slurm, "kubernetes": kubernetes}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tests.lab", description="SSH and Docker hosts, Slurm or Kubernetes on this machine."
    )
    providers = ["hosts", *_SCHEDULERS]
    commands = parser.add_subparsers(dest="command", required=True)
    start = commands.add_parser("up", help="start or adjust a lab, and print the path of its topology")
    start.add_argument("--provider", choices=providers, default="hosts", help="which lab (default: hosts)")
    start.add_argument("--hosts", type=int, metavar="N", help="how many hosts (default: 2)")
    start.add_argument("--bastion", action="store_true", help="the topology reaches the hosts through the bastion")
    start.add_argument("--no-engines", action="store_true", help="hosts run only sshd")
    stop = commands.add_parser("down", help="remove the labs")
    stop.add_argument("--provider", choices=providers, help="only this lab")
    stop.add_argument("--all", action="store_true", help="remove the cached images and programs too")
    options = parser.parse_args()
    try:
        if options.command == "up":
            _up(options)
        else:
            _down(options)
    except ValueError as error:
        parser.error(str(error))
    except LabError as error:
        print(error, file=sys.stderr)
        return 3
    return 0


def _up(options: argparse.Namespace) -> None:
    if options.provider == "hosts":
        lab = up(2 if options.hosts is None else options.hosts, engines=not options.no_engines)
        print(lab.jump_topology if options.bastion else lab.topology)
    elif options.hosts is not None or options.bastion or options.no_engines:
        raise ValueError("--hosts, --bastion and --no-engines are only for --provider hosts")
    else:
        print(_SCHEDULERS[options.provider].up().topology)


def _down(options: argparse.Namespace) -> None:
    if options.all and options.provider:
        raise ValueError("the labs share what --all removes, so leave out --provider")
    for name, scheduler in _SCHEDULERS.items():
        if options.provider in (None, name):
            scheduler.down()
    if options.provider in (None, "hosts"):
        down(images=options.all)
    if options.all:
        programs.remove()


if __name__ == "__main__":
    sys.exit(main())
