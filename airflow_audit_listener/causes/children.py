"""Why a child process failed, from what it printed."""

import re
from collections.abc import Sequence

from . import tracebacks
from .raised import Raised

_WRAPPERS = re.compile(
    r"(?:Bash|dbt) command failed\. The command returned a non-zero exit code (-?\d+)"
    r"|Process returned non-zero exit status (-?\d+)"
    r"|Command '.*' (?:returned non-zero exit status (\d+)|died with <Signals\.\w+: (\d+)>)"
    r"|Docker container failed: .*?'StatusCode': (\d+)"
    r"|SSH operator error: exit status = (-?\d+)"
    r"|Pod \S+ returned a failure\.(?:.*?'exit_code': (\d+))?"
    r"|dbt invocation completed with errors",
    re.DOTALL,
)
_SHELL = re.compile(r"(?:\S+: (?:-c: )?line \d+|\S*sh: \d+): +(?:\d+ +)?([^`\s].*)")
_PSQL = re.compile(r"(?:psql:\S* +)?(?:ERROR|FATAL):  (\S.*)")
_CURL = re.compile(r"curl: \(\d+\) .*")
_URL = re.compile(r"""https?://[^\s'"\\?]+""")
_ALARMING = re.compile(r"error|fatal|fail|cannot|can't|denied|no such|not found", re.IGNORECASE)
_AFTERMATH = re.compile(r"\W*$|\++ |make(\[\d+\])?: \*\*\*|tar: (Child|Error is not|Exiting)")
_RECENT_LINES = 10

_DBT_STAMP = re.compile(r"^\d\d:\d\d:\d\d(\.\d+)? +", re.MULTILINE)
_DBT_NODE = re.compile(r"\w Error in (\w+ [\w.]+) \(.*\)\n((?: +\S.*\n){1,10})")
_DBT_TEST = re.compile(r"(?:Failure in test (\w+) .*\n *|\b(\w+): )(Got \d+ results?, .*)")
_DBT_PROJECT = re.compile(r"^Encountered an error:\n(.+\n(?: +\S.*\n){0,10})", re.MULTILINE)


def hides_a_child(message: str | None) -> bool:
    """Whether an exception only says that a child process failed."""
    return bool(message and _WRAPPERS.match(message))


def cause_in(lines: Sequence[str], command: str, wrapper: str) -> list[Raised]:
    """The chain that the child's lines show. `wrapper` is a message that hides a child."""
    if found := _dbt("\n".join([*lines, wrapper, ""])):
        return [Raised("DbtError", found)]
    said = _WRAPPERS.match(wrapper)
    code = said[said.lastindex] if said and said.lastindex else None
    exited = f"exit code {code}" if code else "it failed"
    end, chain = tracebacks.last_chain(lines)
    for line in reversed(lines[end + 1 :]):
        if error := _PSQL.fullmatch(line):
            return [Raised("DatabaseError", error[1])]
        if error := _SHELL.fullmatch(line):
            return [Raised("ShellError", error[1])]
        if _CURL.fullmatch(line):  # it does not say which service answered
            asked = _URL.findall(command)
            is_one_service = len({url.split("/")[2] for url in asked}) == 1
            return [Raised("CurlError", line[6:] + (f" for {asked[0]}" if is_one_service else ""))]
    return chain or [Raised("ChildFailed", ": ".join(filter(None, (exited, _last_words(lines)))))]


def _last_words(lines: Sequence[str]) -> str | None:
    recent = [line for line in lines if not _AFTERMATH.match(line)][: -_RECENT_LINES - 1 : -1]
    return next(filter(_ALARMING.search, recent), recent[0] if recent else None)


def _dbt(text: str) -> str | None:
    """Of several failures the first by name, since threads finish in any order."""
    text = _DBT_STAMP.sub("", text)
    nodes = [f"{node}: {_unindented(said)}" for node, said in _DBT_NODE.findall(text)]
    tests = [f"test {name or other}: {said}" for name, other, said in _DBT_TEST.findall(text)]
    return min(nodes or tests or map(_unindented, _DBT_PROJECT.findall(text)), default=None)


def _unindented(text: str) -> str:
    return "\n".join(line.strip() for line in text.splitlines())
