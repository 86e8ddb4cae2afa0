"""Chat templates for the real small model."""

_LOOP = "{%- for m in messages -%}RULE{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{%- endfor -%}"
_ANSWER = "{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\\n' }}{%- endif -%}"
_ONLY_FIRST = "{%- if m.role == 'system' and not loop.first -%}{{ raise_exception('Only first.') }}{%- endif -%}"

LENIENT = _LOOP.replace("RULE", "") + _ANSWER
STRICT = _LOOP.replace("RULE", _ONLY_FIRST) + _ANSWER
