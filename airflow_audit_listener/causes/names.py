"""A cause has a name, which failures from one fault share, and a real example for people."""

import re

from ..plumbing.text import one_line

_GAP = "…"
_MAX_BYTES = 200
_QUOTED = r"""(?:'[^\n]*?'|"[^\n]*?")(?!\w)"""
# From here on, a database or a library quotes the statement or the row, or gives advice.
_APPENDIX = re.compile(
    r"\s(?:(?:LINE \d+|DETAIL|HINT|CONTEXT|QUERY|Row Values|remote_pod):|\[(?:SQL|parameters):)"
    r"|\s(?:Did you mean|Candidate bindings|Failing row contains|compiled code at)\b",
)
_ROW_VALUE = re.compile(
    r"(Key \([^\n=]{1,200}\)=)\(.*\)"
    rf"|(\b(?:value|entry|string|data|Duplicate key|Date|Time|Timestamp):? ){_QUOTED}"
    rf"|(\b(?:invalid|convert|out of range)\b[^\n:]{{0,60}}: ){_QUOTED}"
    r"|(?<![\w.+-])(?<!by )()[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}\b(?![:/])",
    re.IGNORECASE,
)
_STATUS = (
    r"\b(?:status|code|errno|signal|http|http error|returned error)\W{1,3}\d{1,3}\b"
    r"|^\(?\d{1,3}(?:\)|(?<=\d{3})(?=:[a-z]| (?:client|server) error))"
)
_OBJECT = r"\b(?:table|relation|view|object|column|constraint|schema|identifier|model|test|named?)"
_PARTS = re.compile(
    r"""(?P<url>\bhttps?://[^\s'"]+)"""
    rf"|(?P<status>{_STATUS})"
    rf"""|(?P<object>{_OBJECT}:? (?!name )['"`]?[a-z_][\w.$]*)""",
    re.IGNORECASE,
)
_NAMES_ITS_SUBJECT = re.compile(
    rf"""{_OBJECT} ['"`]|https?://|\[Errno |no such (table|column)|with name """
    r"|constraint|input syntax",
    re.IGNORECASE,
)
_VARIABLE = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"  # UUIDs
    r"|\b(?=[a-z]{0,15}\d)[0-9a-z]{16,}\b|\b(?:0x)?(?=[a-f]{0,8}\d)[0-9a-f]{6,}\b"  # other ids
    r"|(?:(?<=tmp)|(?<=venv)|(?<=venv-call))[a-z0-9_]{8}\b"  # temporary files
    r"|\d+(?:[-.:,T+]\d+)*|#",  # numbers, addresses and times
    re.IGNORECASE,
)
_VARIABLE_IN_OBJECT = re.compile(r"\d{6,}|(?:(?<=shard)|(?<=part)|(?<=tmp))_?\d+", re.IGNORECASE)
_SINGULAR = re.compile(rf"({_GAP} (?:result|row|record|file|error|item|byte|\w*second))\b")
_URL = re.compile(r"(\w+://)(?:[^/]*@)?([^/?]*?)(:\d+)?((?:/api|/v\d+)*(?:/[^/?]*)?)(?:[/?].*)?")


def example_of(error_type: str, message: str | None) -> str:
    """The error in one line, as it was, but without a row's values."""
    return error_type + (f": {one_line(gist, _MAX_BYTES)}" if (gist := _gist(message)) else "")


def cause_of(error_type: str, message: str | None, site: str | None) -> str:
    """Its type, its message without what varies and, unless that names what broke, its site."""
    gist = " ".join(_gist(message).split())
    found = list(_PARTS.finditer(gist))
    has_answered = any(part["status"] and re.search(r"[45]\d\d$", part[0]) for part in found)
    pattern, start = "", 0
    for part in found:
        pattern += _VARIABLE.sub(_GAP, gist[start : part.start()]) + _steady(part, has_answered)
        start = part.end()
    pattern = _SINGULAR.sub(r"\1s", pattern + _VARIABLE.sub(_GAP, gist[start:]))
    where = f" ({site})" if site and not _NAMES_ITS_SUBJECT.search(gist) else ""
    return error_type + (f": {one_line(pattern, _MAX_BYTES)}" if pattern else "") + where


def _gist(message: str | None) -> str:
    text = _APPENDIX.split((message or "")[:2000], 1)[0]
    return _ROW_VALUE.sub(lambda value: value[value.lastindex or 0] + _GAP, text).strip()


def _steady(part: re.Match[str], has_answered: bool) -> str:
    """A service is its host, its port and the start of its path. A shard is any address."""
    if part["object"]:
        return _VARIABLE_IN_OBJECT.sub(_GAP, part[0])
    if not (url := part["url"] and _URL.fullmatch(part[0])):
        return part[0]
    scheme, host, port, path = url.groups("")
    return scheme + _VARIABLE.sub(_GAP, host) + port * has_answered + _VARIABLE.sub(_GAP, path)
