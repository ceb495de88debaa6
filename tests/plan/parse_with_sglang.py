"""Runs in SGLang's Python. The first file has argvs, and `doctor`'s request; the second gets what became of them."""

import json
import sys
from pathlib import Path

from sglang.srt.server_args import prepare_server_args
from sglang_router.launch_router import parse_router_args

sys.path.append(str(Path(__file__).parents[2] / "orchestrator"))
from node.checks.flags import answer

asked, parsed = json.loads(Path(sys.argv[1]).read_text()), []
result = Path(sys.argv[2])
for argv in asked["argvs"]:
    print(argv, flush=True)
    if argv[:2] == ["sglang", "serve"]:
        settings = prepare_server_args(argv[2:])
        parsed.append({name: getattr(settings, name) for name in settings.__struct_fields__})
        # There is no GPU or RDMA device here, and no model but a config. Every other rule holds as at a start.
        settings.device, settings.disaggregation_ib_device, settings.model_path = "cpu", None, asked["model"]
        settings.resolve_once()
        settings.check_server_args()
    else:
        parsed.append(vars(parse_router_args(argv[3:])))
result.write_text(json.dumps({"parsed": parsed, "answer": answer(asked["commands"])}, default=str))
