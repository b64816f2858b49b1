import socket
from urllib.parse import urlsplit

import psutil
import psycopg
from redis import Redis

from vkfarm_cli.stack.servers import postgres_connection_error, postgres_server, redis_connection_error, redis_server


def listening(service):
    return {
        connection.laddr.ip
        for connection in psutil.Process(service.pid).net_connections()
        if connection.status == "LISTEN"
    }


def test_postgres_keeps_its_data_in_a_closed_folder_with_an_awkward_name(tmp_path):
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o700)
    folder = closed / ("a long name with spaces, 'quotes' and ü " * 4)
    (folder / "draft/data").mkdir(parents=True)  # An interrupted first start.
    with postgres_server(folder) as first:
        with psycopg.connect(first.url) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 'ü' AS word")
        assert listening(first.service) == {"127.0.0.1"}
        assert psutil.Process(first.service.pid).uids().effective != 0
        assert "authentication failed" in postgres_connection_error(
            first.url.replace(urlsplit(first.url).password, "guess")
        )
        first.service.kill()
        assert postgres_connection_error(first.url)
        first.service.start()
        assert not postgres_connection_error(first.url)
    with postgres_server(folder) as second, psycopg.connect(second.url) as connection:
        assert second.url == first.url
        assert connection.execute("SELECT word FROM kept").fetchall() == [("ü",)]
    assert closed.stat().st_mode & 0o777 == 0o700
    assert (folder / "password").stat().st_mode & 0o777 == 0o600


def test_redis_keeps_its_password_and_moves_when_its_port_is_taken(tmp_path):
    folder = tmp_path / "spaces and 'quotes'"
    with redis_server(folder) as first, Redis.from_url(first.url) as client:
        password = urlsplit(first.url).password
        assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
        assert listening(first.service) == {"127.0.0.1"}
        assert redis_connection_error(first.url.replace(f":{password}@", ""))
        assert password not in str(psutil.Process(first.service.pid).parent().cmdline())
    with socket.create_server(("127.0.0.1", urlsplit(first.url).port)), redis_server(folder) as second:
        assert second.url != first.url
        with Redis.from_url(second.url) as client:
            assert client.ping()
        assert urlsplit(second.url).password == password


def test_a_malformed_url_is_not_quoted():
    for fault in (
        postgres_connection_error("postgres//me:hunter2@host"),
        redis_connection_error("red://:hunter2@host"),
    ):
        assert "not of the form" in fault
        assert "hunter2" not in fault
