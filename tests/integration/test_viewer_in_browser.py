"""`feedmill view` as a process, in Chromium."""

import contextlib
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import feedmill as fm

MARKUP = "<img src=x onerror=alert(1)>"


@contextlib.contextmanager
def viewing(path):
    """Yields the address, and checks that Ctrl-C ends the command cleanly."""
    command = [sys.executable, "-m", "feedmill", "view", path, "--no-browser", "--port", "0"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A CI job ignores it.
    ) as process:
        try:
            yield process.stdout.readline().strip()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20) == ("", "") and process.returncode == 0
        finally:
            process.kill()


@pytest.fixture(scope="module")
def browser(oracle, absent):
    webdriver = oracle("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        absent("chromium and chromium-driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    for flag in "headless=new no-sandbox disable-dev-shm-usage window-size=1100,800".split():  # noqa: SIM905
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


class Page:
    def __init__(self, driver):
        self.driver = driver

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.driver.execute_script(script, selector)

    def until(self, selector, condition=bool):
        """The texts of some elements, once they meet a condition."""
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.driver, 30, 0.05).until(lambda _: condition(self.texts(selector)))
        return self.texts(selector)

    def starts(self, selector, text):
        return self.until(selector, lambda texts: texts[:1] == [text])

    def find(self, selector, at=0):
        self.until(selector, lambda texts: len(texts) > at)
        return self.driver.find_elements("css selector", selector)[at]

    def press(self, key):
        from selenium.webdriver import ActionChains, Keys

        ActionChains(self.driver).send_keys(getattr(Keys, key)).perform()


@pytest.fixture
def page(browser):
    yield Page(browser)
    assert browser.get_log("browser") == []


def test_browsing_images(page, tmp_path):
    random = np.random.default_rng(0)
    for row in range(120):
        folder = tmp_path / "train" / (MARKUP if row < 20 else "dog")
        folder.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 256, (80, 90, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{row:03}{MARKUP}.png")
    (tmp_path / "train" / MARKUP / f"002{MARKUP}.png").write_bytes(b"broken")
    (tmp_path / "test/dog").mkdir(parents=True)
    Image.fromarray(pixels).save(tmp_path / "test/dog/copy.png")
    with viewing(tmp_path) as address:
        page.driver.get(address)
        assert page.until(".caption bdi")[0] == MARKUP
        assert f"002{MARKUP}.png" in page.until(".tile .error")[0]
        assert page.until(".bar-line") == [f"{MARKUP}20", "dog100"]
        assert page.find(".tile img").get_property("naturalWidth") == 90

        page.find("a.tile").click()
        page.starts("#detail-title", "train, row 0")
        assert page.texts("dd")[-1].endswith(f"000{MARKUP}.png")
        assert not page.texts("img[src=x]")
        page.press("ARROW_RIGHT")
        page.starts("#detail-title", "train, row 1")
        page.driver.refresh()
        page.starts("#detail-title", "train, row 1")
        page.press("ESCAPE")
        page.until("dialog:not([open])")

        page.find(".bar-line", 1).click()
        page.starts(".caption small", "#20")
        assert page.texts("#count") == ["100 of 120 rows"]
        page.find("#shuffle").click()
        order = page.until(".caption small", lambda rows: rows and rows[:2] != ["#20", "#21"])
        page.driver.refresh()
        page.until(".caption small", lambda rows: rows[:4] == order[:4])
        page.driver.back()
        page.until(".caption small", lambda rows: rows[:2] == ["#20", "#21"])

        page.find("nav a", 1).click()
        page.starts("#count", "1 row")
        page.find("nav a", 2).click()
        assert page.until(".group .caption small") == ["train 119", "test 0"]
        page.find(".group a.tile", 1).click()
        page.starts("#detail-title", "test, row 0")


def test_a_table_of_millions_of_rows(page, tmp_path):
    from selenium.webdriver import ActionChains

    np.save(tmp_path / "x.npy", np.arange(5_000_000, dtype=np.int32) * 2)
    first_cells = "a.line > span"
    with viewing(tmp_path / "x.npy") as address:
        page.driver.get(address)
        page.starts(first_cells, "0")
        page.find("#row").send_keys("3000000\n")
        page.starts("#detail-title", "Row 3000000")
        page.find("#close").click()
        page.starts(first_cells, "6000000")
        line = page.find("a.line")
        ActionChains(page.driver).scroll_from_origin(_origin(line), 0, 3 * 34).perform()
        page.starts(first_cells, "6000006")
        page.until("body", lambda _: "at=3000003" in page.driver.current_url)
        page.driver.refresh()
        page.starts(first_cells, "6000006")
        page.driver.execute_script("document.getElementById('scroller').scrollTop = 1e9")
        assert len(page.until(first_cells, lambda cells: cells[-1:] == ["9999998"])) < 30
        fetched = "return performance.getEntries().filter(e => e.name.includes('cards')).length"
        assert page.driver.execute_script(fetched) <= 4


def _origin(element):
    from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

    return ScrollOrigin.from_element(element)


def test_markup_in_cells_and_column_names_stays_text(page, tmp_path):
    fm.write({MARKUP: [MARKUP, MARKUP]}, tmp_path / "a.tfrecord")
    with viewing(tmp_path / "a.tfrecord") as address:
        page.driver.get(address + "?open=0")
        assert page.until("dd")[0] == page.until(".line bdi")[0] == MARKUP
        assert page.texts("#heading bdi") == [MARKUP] and not page.texts("img")
        page.driver.get(address + "?audit=duplicates")
        assert page.until(".group .frame") == [MARKUP, MARKUP] and not page.texts("img")
