"""Two replicas on one registry, behind the nginx configuration that ships."""

from support.load import generate_load
from support.operations import run_nginx
from support.programs import require_program
from support.server import TIMEOUT_S, run_server, wait_until


def wait_for_traffic(replica, model):
    wait_until(lambda: replica.has_metric("radvqa_model_info", model=model))
    wait_until(lambda: replica.read_metric("radvqa_answers_total", model=model) > 0)


def test_replicas_behind_nginx_survive_promotion_drain_and_kill(registry, radiology_png, tmp_path):
    require_program("nginx")
    registry.promote("blue:1")
    flags = ["--registry", registry.root, "--drain-s", 1]

    with (
        run_server(*flags) as first,
        run_server(*flags) as second,
        run_nginx(first.port, second.port, tmp_path) as port,
    ):
        with generate_load(port, radiology_png, clients=3) as load:
            wait_for_traffic(first, "blue:1")
            wait_for_traffic(second, "blue:1")
            registry.promote("green:1")
            wait_for_traffic(first, "green:1")
            wait_for_traffic(second, "green:1")

            first.process.terminate()
            assert first.process.wait(TIMEOUT_S) == 0
            load.wait_for_answers(5)
        statuses = load.count_statuses()

        with (
            run_server(*flags, "--port", first.port) as replacement,
            generate_load(port, radiology_png, clients=3) as load,
        ):
            wait_for_traffic(replacement, "green:1")
            second.process.kill()
            load.wait_for_answers(10)

    assert (statuses + load.count_statuses()).keys() == {200}
