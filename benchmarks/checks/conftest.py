"""Measurements that are written as tests: `scripts/test -s benchmarks/checks`. CI only checks that they load."""

from tests.conftest import people_differ_by_login, session_lab, user

__all__ = ["people_differ_by_login", "session_lab", "user"]
