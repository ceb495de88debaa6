"""Measurements that are written as tests: `scripts/test -s benchmarks/checks`. CI only checks that they load."""

from tests.conftest import kubernetes_lab, people_differ_by_login, session_kubernetes_lab, session_lab, user

__all__ = ["kubernetes_lab", "people_differ_by_login", "session_kubernetes_lab", "session_lab", "user"]
