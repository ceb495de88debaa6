"""Real vLLM on Kubernetes. Building its image and pulling it on two nodes takes too long for CI, which has Slurm's."""

import pytest

from tests.support.scheduled import Scheduled, assert_real_vllm_passes_and_a_frozen_rank_is_named

pytestmark = [pytest.mark.kubernetes, pytest.mark.vllm, pytest.mark.timeout(2400)]


def test_real_vllm(kubernetes_lab, tmp_path):
    user = Scheduled(tmp_path / "user", kubernetes_lab)
    try:
        assert_real_vllm_passes_and_a_frozen_rank_is_named(user)
    finally:
        user.clean_up()
