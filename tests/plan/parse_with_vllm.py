"""Runs in vLLM's Python: parses each argv of the file named first, and writes the values to the file named second."""

import json
import sys
from pathlib import Path

from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm_router.launch_router import parse_router_args

parser = FlexibleArgumentParser()
command = ServeSubcommand()
command.subparser_init(parser.add_subparsers(required=True, dest="subparser"))
parsed = []
for argv in json.loads(Path(sys.argv[1]).read_text()):
    if argv[0] != "vllm":
        router = parse_router_args(argv[3:])
        router._validate_router_args()
        parsed.append(vars(router))
        continue
    arguments = parser.parse_args(argv[1:])
    command.validate(arguments)
    mode = arguments.compilation_config.cudagraph_mode
    parsed.append(vars(arguments) | {"compilation_config": None if mode is None else {"cudagraph_mode": mode.name}})
    if transfer := arguments.kv_transfer_config:
        parsed[-1] |= {"kv_connector": transfer.kv_connector, "kv_role": transfer.kv_role}
Path(sys.argv[2]).write_text(json.dumps(parsed, default=str))
