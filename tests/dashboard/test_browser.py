"""These tests visit the pages of made-up tables in Chromium."""

import csv
import os
import socket
import ssl
import sys
import threading

import httpx
import pytest
import streamlit
import trustme
import uvicorn
from playwright.sync_api import expect

from tests.fixtures.browser import drawn, visit
from tests.fixtures.store import pool, result
from tests.fixtures.tables import GEMM, samples, timed
from vkfarm_cli.stack.ports import free_port
from vkfarm_cli.stack.service import Service
from vkfarm_coordinator.api.app import create_app
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.history import feature as history_feature
from vkfarm_coordinator.mirror import Mirrors

PASSWORD = "open sesame"
LOGIN = {"http_credentials": {"username": "", "password": PASSWORD}}
TOKEN = "the right token"
HOSTILE = '=1+1"><img src=/planted> ![x](/planted) [y](/planted) **z** :red[$a$] &amp;'


def open_page(tab, name):
    tab.get_by_test_id("stTopNavLink").filter(has=tab.get_by_text(name, exact=True)).first.click()


@pytest.fixture
def coordinator_url(made_up, tmp_path):
    """Serve the API of the made-up tables on a loopback port."""
    context = CoordinatorContext(made_up.database, Mirrors(tmp_path), TOKEN, None, lambda: None, lambda: None)
    server = uvicorn.Server(uvicorn.Config(create_app(context, [history_feature(context)]), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def guarded(coordinator_url, database_url, tmp_path):
    """Serve made-up tables with a password and TLS. Streamlit is installed as after `pip install --target`."""
    (tmp_path / "streamlit").symlink_to(streamlit.__path__[0])
    authority, port = trustme.CA(), free_port(0, "--port")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    authority.configure_trust(trust := ssl.create_default_context())
    variables = dict.fromkeys(("VKFARM_TLS_CERT", "VKFARM_TLS_KEY"), str(tmp_path / "tls.pem"))
    variables |= {"VKFARM_DATABASE_URL": database_url, "VKFARM_DASHBOARD_PASSWORD": PASSWORD}
    variables["VKFARM_URL"] = coordinator_url
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    client = httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, trust_env=False)

    def answers():
        try:
            return client.get("/_stcore/health").is_success
        except httpx.TransportError:
            return False

    command = [sys.executable, "-m", "vkfarm_cli", "dashboard", "--port", str(port)]
    with client, Service("dashboard", command, tmp_path / "log", answers, {**os.environ, **variables}):
        yield client


def test_every_page_keeps_hostile_names_as_text_behind_a_password(browser, made_up, guarded):
    card = made_up.join(pool(HOSTILE, HOSTILE, HOSTILE), HOSTILE).pool
    name = f"gemm/default/{HOSTILE}"
    made_up.commit()
    head = made_up.commit(HOSTILE, author=HOSTILE)
    slow = timed(0.2, name, flops=1e6, detail=HOSTILE, samples=samples(100, 120), head_statistics={HOSTILE: 1})
    run = made_up.run(head, [(card, [slow])], compiler=HOSTILE)
    made_up.sql("INSERT INTO diffs VALUES (%s, 'gemm', %s)", run, f"```\n{HOSTILE}")
    made_up.index_regressions()
    with visit(browser, str(guarded.base_url), color_scheme="dark", **LOGIN) as tab:
        assert tab.goto("/").status == 200
        for title, heading, charts in (
            ("Overview", f"main is slower on {HOSTILE}", 0),
            ("Runs", "Runs", 0),
            ("Vendors", "gemm across vendors", 1),
            ("History", name, 1),
            ("Fleet", "1 of 1 device online", 0),
            ("Run", HOSTILE, 1),
        ):
            open_page(tab, title)
            drawn(tab, heading, charts)
            assert HOSTILE in tab.locator(".vk table").first.inner_text()
            assert not tab.locator("a[href$='/planted'], img[src$='/planted']").count()
            with tab.expect_download() as download:
                tab.get_by_role("button", name="CSV").click()
            with download.value.path().open(encoding="utf-8-sig", newline="") as file:
                cells = [cell for row in csv.reader(file) for cell in row]
            assert f"'{HOSTILE}" in cells
            assert HOSTILE not in cells
            assert guarded.get(download.value.url).status_code == 401

        tab.locator("a.cell").click()
        expect(tab.get_by_role("dialog")).to_contain_text("vkfarm compare")
        expect(tab.get_by_role("dialog").locator("code").first).to_have_text(HOSTILE)
        tab.keyboard.press("Escape")
        tab.wait_for_url(f"**/run?run={run}")
        tab.go_back()
        expect(tab.get_by_role("dialog")).to_contain_text("vkfarm compare")

        live = made_up.run(made_up.commit("Still running"), [(card, 1)])
        tab.goto(f"/run?run={live}")
        expect(tab.locator(".grid")).to_contain_text("running: 0 of 1")
        made_up.answer(live, card, [result("wrong", name)])
        expect(tab.locator("a.cell.wrong")).to_have_count(1)


def sign(tab, action, author, token=TOKEN):
    dialog = tab.get_by_role("dialog")
    dialog.get_by_label("Your name").fill(author)
    dialog.locator("input[type=password]").fill(token)
    dialog.get_by_role("button", name=action, exact=True).click()


def test_a_maintainer_on_a_phone_accepts_the_chosen_commit_and_takes_it_back(browser, made_up, acme, guarded):
    rope = "rope/default/HEADS=32,TOKENS=512,DIMENSIONS=128,MODE=neox,TYPE=f16"
    made_up.commit()
    for subject in ("Load each row twice, to be on the safe side", "Check the bounds of every single element"):
        chosen = made_up.commit(subject)
        run = made_up.run(chosen, [(acme, [timed(0.1), timed(0.0, rope)])])
    made_up.index_regressions()
    with visit(browser, str(guarded.base_url), **LOGIN) as tab:
        tab.set_viewport_size({"width": 390, "height": 1600})
        tab.goto(f"/run?run={run}")
        expect(tab.locator("a.cell.slower")).to_be_in_viewport(ratio=1)

        tab.goto("/history")
        drawn(tab, GEMM, charts=1)
        captions = tab.locator("svg.marks .role-mark.mark-text text").all()
        left, right = sorted((caption.bounding_box() for caption in captions), key=lambda box: box["x"])
        assert 0 <= left["x"] < left["x"] + left["width"] <= right["x"]

        tab.locator("tr", has_text=chosen.subject).get_by_role("link", name="Accept").click()
        tab.get_by_role("dialog").get_by_label("Reason").fill("Worth it")
        made_up.run(made_up.commit("Meanwhile"), [(acme, [result("wrong")])])
        made_up.run(chosen, [(made_up.join(pool("Globex")).pool, [result("wrong")])])
        made_up.index_regressions()
        sign(tab, "Accept", "Ada", token="guess")
        expect(tab.get_by_role("dialog")).to_contain_text("token is missing or wrong")
        sign(tab, "Accept", "Ada")
        expect(tab.locator(".banner.good")).to_contain_text(f"Accepted 1 regression of {chosen.hash[:7]}")
        assert [row["run"] for row in made_up.index_regressions() if row["state"] == "accepted"] == [run]

        tab.get_by_role("link", name="Withdraw").first.click()
        tab.get_by_role("dialog").get_by_label("Reason").fill("On second thoughts")
        sign(tab, "Withdraw", "Grace")
        expect(tab.locator("tr", has_text="Grace: On second thoughts")).to_contain_text("Ada: Worth it")
        assert {row["state"] for row in made_up.index_regressions()} == {"open"}

        tab.get_by_role("combobox", name="Benchmark").click()
        tab.keyboard.type("rope 512")
        tab.get_by_role("option", name="rope").click()
        drawn(tab, rope, charts=1)
