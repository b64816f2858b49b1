"""These tests visit the pages in Chromium."""

import csv
import os
import shutil
import ssl
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest
import streamlit
import trustme
from playwright.sync_api import expect, sync_playwright

from tests.fixtures.farm import add_repo
from tests.fixtures.history import spin
from tests.fixtures.store import pool, result
from tests.fixtures.tables import samples, timed
from vkfarm_cli.stack.ports import free_port
from vkfarm_cli.stack.service import Service

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--ignore-certificate-errors"]  # The test's own certificate; downloads ignore Playwright's option.
TIMEOUT_MS = 120_000
PASSWORD = "open sesame"
HOSTILE = '=1+1"><img src=/planted> ![x](/planted) [y](/planted) **z** :red[$a$] &amp;'


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@contextmanager
def visit(browser, address, **options):
    """Yield a tab, which must end without having requested anything of another site, or a planted link."""
    with browser.new_context(base_url=address, viewport={"width": 1400, "height": 1600}, **options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        tab, asked, errors = context.new_page(), [], []
        tab.on("request", lambda request: asked.append(urlsplit(request.url)))
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
        assert {url.netloc for url in asked if url.scheme.startswith("http")} == {urlsplit(address).netloc}
        assert not [url for url in asked if url.path == "/planted"]
        assert not errors


def drawn(tab, heading, charts=0):
    expect(tab.locator(".vk h1")).to_contain_text(heading)
    expect(tab.locator("[data-test-script-state=notRunning]")).to_have_count(1)
    expect(tab.locator("[data-testid=stVegaLiteChart] svg.marks")).to_have_count(charts)
    assert "This page failed" not in tab.inner_text("body")


def open_page(tab, name):
    tab.get_by_test_id("stTopNavLink").filter(has=tab.get_by_text(name, exact=True)).first.click()


def test_a_commit_that_is_faster_on_one_device_and_slower_on_another(browser, farm, split, lavapipe, lavapipe_narrow):
    _, outcome = split
    with visit(browser, farm.dashboard_url) as tab:
        tab.goto(f"/run?run={outcome.json['run']}")
        drawn(tab, "Favour narrow subgroups", charts=1)
        expect(tab.locator(".banner").first).to_have_text(outcome.json["headline"])
        flagged = tab.locator(".banner", has_text="Split between").inner_text()
        gains, losses = flagged.split("Slower on")
        assert lavapipe_narrow.pool.label in gains
        assert losses.strip() == f"{lavapipe.pool.label}."

        tab.evaluate("window.loadedOnce = true")
        tab.locator("a.cell.slower").click()
        result = tab.get_by_role("dialog")
        expect(result).to_contain_text("vkfarm compare")
        expect(result).to_contain_text("gl_SubgroupSize == 4 ? 1 : 6")
        expect(result.locator("svg.marks")).to_contain_text("Replicate")
        assert f"pool={lavapipe.pool.key}" in tab.url

        result.get_by_role("link", name="Its history").click()
        drawn(tab, "spin/default/N=2048", charts=len({device.pool.vendor for device in farm.devices}))
        expect(tab.locator("tr", has_text="Favour narrow subgroups")).to_contain_text("open")
        assert tab.evaluate("window.loadedOnce")


def test_the_form_posts_a_commit_with_the_right_token_only(browser, farm, history):
    commit = history.commit(spin(), "Posted from the form")
    with visit(browser, farm.dashboard_url) as tab:
        tab.goto(f"/?repo={add_repo(farm, history)}")
        tab.get_by_placeholder("A hash, branch or tag").fill(f" {commit[:9]} ")
        for token, answer in (("guess", "token is missing or wrong"), (farm.token, "Posted as")):
            tab.locator("input[type=password]").fill(token)
            tab.get_by_role("button", name="Run on the fleet").click()
            expect(tab.locator(".banner")).to_contain_text(answer)
        tab.locator(".banner a").click()
        expect(tab.locator("a.cell.new")).to_have_count(len(farm.devices))
        drawn(tab, "Posted from the form")


@pytest.fixture
def guarded(made_up, database_url, tmp_path):
    """Serve made-up tables with a password and TLS. Streamlit is installed as after `pip install --target`."""
    (tmp_path / "streamlit").symlink_to(streamlit.__path__[0])
    authority, port = trustme.CA(), free_port(0, "--port")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    authority.configure_trust(trust := ssl.create_default_context())
    variables = dict.fromkeys(("VKFARM_TLS_CERT", "VKFARM_TLS_KEY"), str(tmp_path / "tls.pem"))
    variables |= {"VKFARM_DATABASE_URL": database_url, "VKFARM_DASHBOARD_PASSWORD": PASSWORD}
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
    login = {"http_credentials": {"username": "", "password": PASSWORD}}
    with visit(browser, str(guarded.base_url), color_scheme="dark", **login) as tab:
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

        live = made_up.run(made_up.commit("Still running"), [(card, 1)])
        tab.goto(f"/run?run={live}")
        expect(tab.locator(".grid")).to_contain_text("running: 0 of 1")
        made_up.answer(live, card, [result("wrong", name)])
        expect(tab.locator("a.cell.wrong")).to_have_count(1)
