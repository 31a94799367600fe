"""The report, in headless Chromium."""

import os
import shutil
from dataclasses import replace

import pytest
from runs.projects import LOCAL, serial
from selenium import webdriver
from selenium.webdriver.common.by import By
from watching.records import ended_job, record

from job_controller.core.jobs import Report
from job_controller.core.states import Event, State

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1400,900"
)
MARKUP = "</pre></script><img src=x onerror=\"document.title='taken'\">{{ 7*7 }}"
DASH = "\N{EN DASH}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program and driver, "Chromium is missing. tests/lab/install.sh --tests installs it."
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture
def page(project, browser):
    """Anything that the page tried to load or run, and was refused, is in the browser's log."""
    yield project.root / "report.html"
    assert browser.get_log("browser") == []


def find(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def rows(browser):
    return browser.execute_script(
        "return [...document.querySelectorAll('tbody tr:first-child')].filter(row => row.offsetHeight)"
        ".map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    )


def test_figures_timeline_and_text_that_looks_like_markup(project, call, browser, page):
    figures = {"bytes_in": 2048, "result_bytes": 0, "run_seconds": 4, "cpu_seconds": 6, "cpus_asked": 2}
    good = ended_job(project, "fit", peak_memory=2**29, memory_asked=2**30, **figures)
    bad = ended_job(project, MARKUP, "failed", f"Cause {MARKUP}", accepted=8)
    record(project, good, bad).log_path(bad.id).write_bytes(b"\xff" + MARKUP.encode())
    call("report", "-o", page)
    browser.get(page.as_uri())
    assert rows(browser) == [
        ["fit", "finished", "", "4.0 s", "2.0 KiB", "0 B", "1.50 of 2", "512.0 MiB of 1.0 GiB"],
        [MARKUP, "failed", "", "4.0 s", DASH, DASH, DASH, DASH],
    ]
    whole = find(browser, ".timeline").rect["width"]
    bars = browser.find_elements(By.CSS_SELECTOR, ".timeline i")
    assert [round(16 * bar.rect["width"] / whole) for bar in bars] == [0, 1, 2, 4, 1, 8, 1, 2, 4, 1]
    assert find(browser, ".failures").text == f"{MARKUP}: Cause {MARKUP}"
    assert not find(browser, ".log").is_displayed()
    find(browser, ".failures a").click()
    assert find(browser, ".log").text == f"\ufffd{MARKUP}"
    assert browser.find_elements(By.TAG_NAME, "img") == []


@pytest.mark.slow_except("retry")
@pytest.mark.parametrize(
    "again", [(Event.ENDED, Event.RETRY, Event.QUEUED), (Event.QUEUED,)], ids=["retry", "requeue"]
)
def test_earlier_tries_are_not_counted_as_staging(project, call, browser, page, again):
    job = replace(ended_job(project, "fit"), state=State.ACCEPTED, times={"accepted": 1e9})
    events = (Event.SUBMIT, Event.QUEUED, Event.STARTED, *again, Event.STARTED, Event.ENDED, Event.SUCCEEDED)
    for second, event in enumerate(events, 1):
        job = job.after(Report(job.id, event), 1e9 + second)
    record(project, job)
    call("report", "-o", page)
    browser.get(page.as_uri())
    earlier, staging = (5, 1) if Event.RETRY in again else (4, 0)
    assert find(browser, ".timeline").get_attribute("title") == (
        f"earlier tries {earlier}.0 s, staging {staging}.0 s, queue 1.0 s, run 1.0 s, fetch 1.0 s"
    )
    assert find(browser, ".timeline .earlier_tries").is_displayed()
    assert f"earlier tries {earlier}.0 s" in call("status", "fit").stdout


@pytest.mark.slow
def test_one_step_among_a_thousand_is_easy_to_find(project, call, browser, page):
    jobs = [ended_job(project, f"fit_{n}", accepted=n, peak_memory=(n * 7) % 1000) for n in range(999)]
    record(project, *jobs, ended_job(project, "merge", "failed", "Out of memory.", accepted=1000))
    call("report", "-o", page)
    assert page.stat().st_size < 2 * 2**20
    browser.get(page.as_uri())
    assert len(rows(browser)) == 1000
    find(browser, "thead th:last-child button").click()
    assert [row[0] for row in rows(browser)[:2]] == ["fit_857", "fit_714"]
    find(browser, "#status").send_keys("failed")
    assert [row[0] for row in rows(browser)] == ["merge"]
    find(browser, ".failures a").click()
    find(browser, "#search").send_keys("FIT_99")
    assert find(browser, "#shown").text == "10 of 1000 shown"


def test_compare_puts_the_backends_side_by_side(project, browser, page):
    project.configure(one=LOCAL, two=LOCAL)
    project.write(serial("basename $$PWD > place", "grep one place", "true"))
    arguments = ("compare", project.reana_yaml, "--backends", "one,two", "--report")
    assert "Cannot write the report" in project.call(*arguments, "absent/page.html", status=1).stderr
    assert project.jobs() == []
    project.call(*arguments, page, status=1)
    browser.get(page.as_uri())
    assert [(row[0], row[1], row[8]) for row in rows(browser)] == [
        ("s1", "finished", "finished"),
        ("s2", "finished", "failed"),
        ("s3", "finished", "not run"),
    ]
    assert find(browser, "#verdict").text == "The backends do not agree"
    assert "+2-two" in find(browser, "#differences").text
