"""The parsers of the programs that we plan commands for, as this node has them installed."""

from __future__ import annotations

import argparse
import os
import traceback
from importlib import import_module
from typing import Callable, NamedTuple


class Parser(NamedTuple):
    package: str
    flags: argparse.ArgumentParser
    run: Callable[[list[str]], object]
    """It raises or exits if the program would refuse these arguments."""


def _vllm(module: str) -> Parser:
    command = import_module(module).ServeSubcommand()
    try:
        kind = import_module("vllm.utils.argparse_utils").FlexibleArgumentParser
    except ImportError:  # 0.11.0
        kind = import_module("vllm.utils").FlexibleArgumentParser
    parser = kind(prog="vllm")
    serve = command.subparser_init(parser.add_subparsers(required=True, dest="subparser"))
    return Parser("vllm", serve, lambda words: command.validate(parser.parse_args(["serve", *words])))


def _sglang(module: str) -> Parser:
    source, parser = import_module(module), argparse.ArgumentParser()
    source.ServerArgs.add_cli_args(parser)
    parser.add_argument("--model-type")  # `sglang serve` takes this one itself.

    def run(words: list[str]) -> None:
        arguments = parser.parse_args(words)
        # Its validation would download such a model, or lack the flags of the file.
        remote = any("://" in str(value) for name, value in vars(arguments).items() if name.endswith("_path"))
        if remote or os.environ.get("SGLANG_USE_MODELSCOPE") or getattr(arguments, "config", None):
            return
        arguments.disaggregation_ib_device = None  # They may be another node's, and `rdma` checks them there.
        try:
            settings = source.ServerArgs.from_cli_args(arguments)
            getattr(settings, "resolve_once", bool)()  # Older releases resolve on construction.
            settings.check_server_args()
        except Exception as error:
            # It goes as far as this node's GPU and copy of the model let it. Other checks report what those lack.
            where = traceback.extract_tb(error.__traceback__)[-1].filename
            if isinstance(error, (AssertionError, ValueError)) and ("arg_groups" in where or "server_args" in where):
                raise

    return Parser("sglang", parser, run)


def _router(module: str) -> Parser:
    source, parser = import_module(module), argparse.ArgumentParser()
    source.RouterArgs.add_cli_args(parser)

    def run(words: list[str]) -> None:
        getattr(source.parse_router_args(words), "_validate_router_args", bool)()

    return Parser(module.partition(".")[0], parser, run)


PROGRAMS = {
    "vllm serve": (_vllm, "vllm.entrypoints.cli.serve"),
    "sglang serve": (_sglang, "sglang.srt.server_args"),
    "python3 -m sglang.launch_server": (_sglang, "sglang.srt.server_args"),
    "python3 -m vllm_router.launch_router": (_router, "vllm_router.launch_router"),
    "python3 -m sglang_router.launch_router": (_router, "sglang_router.launch_router"),
}
