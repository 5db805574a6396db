"""The Python side of `parity-test check`: the adapters that watch a script, and a helper that runs a check in tests."""

from .testing import assert_agree

__all__ = ["assert_agree"]
