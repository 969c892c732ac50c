"""What the reference GPU did, for the simulator to agree with. `python -m hardware` in tests/ records it afresh."""

import hashlib
from pathlib import Path

RECORDED = Path(__file__).parent / "recorded"


def fingerprint(source):
    """Stored with a result, so that an edited program cannot pass on an old one."""
    return hashlib.sha256(source.encode()).hexdigest()[:12]
