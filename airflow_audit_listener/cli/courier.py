import sys
from argparse import Namespace

from ..courier.main import serve
from ..host.config import settings


def run(args: Namespace) -> int:
    if not settings().enabled:
        sys.exit("[audit] enabled is False, so there is no courier.")
    return serve()
