"""Under vLLM's Python: whether each of its engines takes each text, under each constraint."""

import json
import sys

import llguidance.hf
import xgrammar
from transformers import AutoTokenizer
from vllm import SamplingParams
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.structured_output.backend_guidance import serialize_guidance_grammar
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar
from vllm.v1.structured_output.request import get_structured_output_key


def verdicts(constraint, texts):
    wanted = StructuredOutputsParams(**constraint)
    validate_xgrammar_grammar(SamplingParams(structured_outputs=wanted))
    kind, source = get_structured_output_key(wanted)
    compiled = (compiler.compile_regex if wanted.regex else compiler.compile_json_schema)(source)
    for text in texts:
        tokens = [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]
        first = xgrammar.GrammarMatcher(compiled)
        second = llguidance.LLMatcher(words, serialize_guidance_grammar(kind, source), log_level=0)
        assert not second.get_error()
        yield [all(map(first.accept_token, tokens)), all(map(second.consume_token, tokens))]


if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    words = llguidance.hf.from_tokenizer(tokenizer)
    print(json.dumps([list(verdicts(*case)) for case in json.load(sys.stdin)]))
