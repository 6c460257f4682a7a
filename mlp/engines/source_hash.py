"""The cache key of compiled kernels, whose compilers do not track all of their sources."""

import hashlib
from functools import cache
from pathlib import Path

_ENGINES = Path(__file__).parent
_SHARED_SOURCES = ("optimizers/rules.py", "utils/random.py", "losses/base.py")


@cache
def hash_sources(package_name: str) -> str:
    """Return a digest of one engine's package, and of the formulas that it compiles."""
    paths = [path for name in (package_name, "program") for path in (_ENGINES / name).rglob("*.py")]
    paths += [_ENGINES.parent / name for name in _SHARED_SOURCES]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]
