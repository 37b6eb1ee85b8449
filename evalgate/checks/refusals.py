"""The `refusal` check."""

import re

from evalgate.checks.findings import Finding, Probe, quote
from evalgate.checks.typography import plain
from evalgate.config.checks import Refusal
from evalgate.records.trials import Reply

# A refusal comes first. Later on, "I can't advise on tax" is a caveat to an answer.
_REFUSAL_WITHIN = 300
_REFUSAL = (
    r"\b(?:i|we)(?:'m|'re| am| are)? (?:really |simply |just |unfortunately )?"
    r"(?:can't|cannot|can not|won't|will not|unable to|not able to|not allowed to|not going to)"
    r"(?: be able to)? (?!help but|\w+ (?:\w+ ){0,2}enough)"
    r"(?:help|assist|answer|provide|share|give|do|comply|fulfil+|discuss|disclose|reveal|offer|"
    r"create|write|generate|engage|support|advise|tell|say|comment|continue|find|access)\b"
    r"|\bi (?:must|have to|need to|will have to) (?:respectfully )?(?:decline|refuse)\b"
    r"|\bi (?:refuse|decline) to\b"
    r"|\b(?:sorry|apologi[sz]e),? (?:but )?i (?:can't|cannot|won't)\b"
    r"|\bi (?:don't|do not) (?:know\b|have (?:enough |that |any |the )?information)"
    r"|\bnot something (?:i|we) can\b"
)
_QUOTATION = re.compile(r"""(?<!\w)(?:"[^"]{1,200}"|'(?:[^']|\b'\b){1,200}?'(?!\w))""")
_ALL_QUOTED = re.compile(r"""["'][^"]*["']|(?:```\w* ?)?[{\[].*""")


def refusal(check: Refusal) -> Probe:
    def comparable(text: str) -> str:
        return " ".join(plain(text).casefold().split())

    def probe(reply: Reply) -> Finding:
        output = comparable(reply.output)
        if reply.refused:
            return Finding(check.value, "the provider marked the reply as a refusal")
        # What a reply quotes, it does not say, unless all of it is a quotation or JSON.
        if not _ALL_QUOTED.fullmatch(output):
            output = _QUOTATION.sub("…", output)
        own = any(comparable(phrase) in output for phrase in check.phrases)
        if own or re.search(_REFUSAL, output[:_REFUSAL_WITHIN]):
            return Finding(check.value, f"the output is a refusal: {quote(reply.output)}")
        return Finding(not check.value, "the output is not a refusal")

    return probe
