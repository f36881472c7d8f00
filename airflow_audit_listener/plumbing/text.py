"""Makes any text fit to store and show."""

import re
from datetime import datetime

CUT = "… [cut]"
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PUNCTUATION = "[](){}<>'\",.:;"
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def cleaned(text: str) -> str:
    """Without colours, control characters and lone surrogates. This can join what was apart."""
    return _UNPRINTABLE.sub("\ufffd", _TERMINAL_CODE.sub("", text).replace("\r\n", "\n"))


def without_split_words(text: str) -> str:
    """For text that was masked with its colours in: a secret that they split is still there."""

    def whole(word: re.Match[str]) -> str:
        pieces = [piece for piece in _TERMINAL_CODE.split(word[0]) if piece]
        is_split = sum(bool(piece.strip(_PUNCTUATION)) for piece in pieces) > 1
        return "***" if is_split else "".join(pieces)

    return re.sub(r"\S+", whole, text) if "\x1b" in text else text


def fit(text: str, max_bytes: int) -> str:
    """Clean, and cut visibly to `max_bytes` of UTF-8."""
    encoded = cleaned(text).encode()
    if len(encoded) <= max_bytes:
        return encoded.decode()
    return encoded[: max_bytes - len(CUT.encode())].decode(errors="ignore") + CUT


def one_line(text: str, max_bytes: int) -> str:
    return fit(" ".join(text.split()), max_bytes)


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def time_of(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def span_of_time(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"
