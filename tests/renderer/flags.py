"""Under vLLM's Python: parses each list of arguments on stdin as `vllm serve` would."""

import json
import sys

from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.utils.argparse_utils import FlexibleArgumentParser

if __name__ == "__main__":
    parser, parsed = make_arg_parser(FlexibleArgumentParser()), []
    for arguments in json.load(sys.stdin):
        validate_parsed_serve_args(flags := parser.parse_args(arguments))
        adapters = [module.name for module in flags.lora_modules or ()]
        parsed.append([flags.model_tag, flags.tensor_parallel_size, adapters])
    print(json.dumps(parsed))
