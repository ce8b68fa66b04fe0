"""A SCRIPTED stand-in for the hosted models that the README and the tutorials name."""

import json
import re

from fakes.server import Server

VERDICTS = ["sure", "likely", "impossible"]


class ResponsesServer(Server):
    """Also answers OpenAI's Responses API, which DSPy uses for that provider's newer models."""

    def complete(self, body):
        if "input" not in body:
            return super().complete(body)
        messages = [{"role": "system", "content": body.get("instructions", "")}, *body["input"]]
        chat = super().complete({"model": body["model"], "messages": messages})
        content = [{"type": "output_text", "text": chat["choices"][0]["message"]["content"]}]
        return {
            "id": "scripted",
            "object": "response",
            "status": "completed",
            "model": body["model"],
            "output": [{"type": "message", "role": "assistant", "content": content}],
            "usage": {
                "input_tokens": chat["usage"]["prompt_tokens"],
                "output_tokens": chat["usage"]["completion_tokens"],
            },
        }


def follows_tutorials(call):
    """Read the sample contracts by pattern, and judge at random. It replies in DSPy's XML or chat format."""
    text = " ".join(call.text.split())
    parties = re.search(r"between (\w+ \w+) and (\w+ \w+)", text)
    law, fee = re.search(r"laws of (\w+)", text), re.search(r"annual fee of \$([\d,]+)", text)
    known = {
        "reasoning": "I read it.",
        "verdict": call.rng.choice(VERDICTS),
        "promising": call.rng.choice(["Yes", "No"]),
        "parties": list(parties.groups()) if parties else [],
        "law": law and law[1],
        "fee": fee and int(fee[1].replace(",", "")),
    }
    wanted = re.findall(r"^\d+\. `(\w+)`", call.system.partition("Your output fields")[2], re.MULTILINE)
    write = _as_chat if "[[ ## " in call.system else _as_xml
    return "\n\n".join(write(name, known.get(name)) for name in wanted)


def _as_chat(name, value):
    return f"[[ ## {name} ## ]]\n{value if isinstance(value, str) else json.dumps(value)}"


def _as_xml(name, value):
    if isinstance(value, list):
        value = "\n".join(_as_xml("item", item) for item in value)
    return f"<{name}/>" if value is None else f"<{name}>\n{value}\n</{name}>"
