"""Run All in the real JupyterLab, in headless Chromium: python benchmarks/lab.py PICTURES_FOLDER [NOTEBOOK...]

It pictures each notebook and times its widgets. Run `make study` first, or the notebooks compute everything anew.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

from playwright.sync_api import Locator, Page, expect, sync_playwright

from ttt_utils.study.locations import NOTEBOOKS

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
SERVE = [sys.executable, "-m", "ttt_utils", "lab", "--no-browser"]
# Every cell is drawn, and nothing is saved over the notebook.
PREFERENCES = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
    "apputils-extension/notification": {"fetchNews": "false"},
}
NOISE = (
    "[data-mime-type='application/vnd.jupyter.stderr'], [data-mime-type='application/vnd.jupyter.stdout'], "
    ".jp-OutputArea-output:has-text('%|')"
)
UNTIL_REDRAWN = """async (widget, key) => {
    const picture = widget.querySelector("img"), handle = widget.querySelector(".noUi-handle");
    const started = performance.now();
    const loaded = new Promise(done => picture.addEventListener("load", done, {once: true}));
    handle.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    await Promise.race([loaded, new Promise((_, fail) => setTimeout(fail, 20000, "the picture did not change"))]);
    return (performance.now() - started) / 1000;
}"""


@contextmanager
def jupyter_lab(command: list[str], folder: Path) -> Iterator[Page]:
    """Yields the page that `command`, run in `folder`, hands to the browser."""
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        home = Path(scratch)
        for name, values in PREFERENCES.items():
            (file := home / "@jupyterlab" / f"{name}.jupyterlab-settings").parent.mkdir(parents=True)
            file.write_text(json.dumps(values))
        places = dict.fromkeys(["JUPYTER_RUNTIME_DIR", "JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"], scratch)
        no_window = {"BROWSER": "true"}
        server = subprocess.Popen(command, cwd=folder, env=os.environ | places | no_window, stderr=subprocess.DEVNULL)
        try:
            while not (opened := [file for file in home.glob("jpserver-*-open.html") if file.stat().st_size]):
                if server.poll() is not None:
                    raise RuntimeError("JupyterLab did not start")
                time.sleep(0.2)
            only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
            browser = playwright.chromium.launch(executable_path=BROWSER, args=[only_loopback])
            page = browser.new_page(viewport={"width": 1300, "height": 1000})
            page.set_default_timeout(120_000)
            page.goto(opened[0].as_uri())
            page.wait_for_url("**/lab/tree/**")
            yield page
        finally:
            for file in home.glob("jpserver-*.json"):  # make would not pass the signal on
                os.kill(json.loads(file.read_bytes())["pid"], signal.SIGTERM)
            server.wait()


def wait_for_kernel(page: Page) -> None:
    # The toolbar says "idle" before there is a kernel, and Run All then does nothing.
    page.locator(".jp-StatusBar-TextItem").filter(has_text="(ipykernel) | Idle").wait_for()


def open_alone(page: Page, path: str) -> None:
    page.goto(urljoin(page.url, f"/lab/tree/{path}?reset"))
    wait_for_kernel(page)


def choose(page: Page, menu: str, item: str) -> None:
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(".lm-Menu-itemLabel").get_by_text(item, exact=True).click()


def run_all(page: Page) -> None:
    choose(page, "Run", "Run All Cells")
    expect(page.locator(".jp-InputPrompt").filter(has_text="[1]:")).to_be_attached(timeout=60_000)
    last = page.locator(".jp-OutputArea-output").filter(has_text="Finding.")
    expect(last.or_(page.locator("[data-mime-type='application/vnd.jupyter.error']")).first).to_be_attached(timeout=6e5)


def widgets(page: Page) -> list[Locator]:
    return page.locator(".jp-OutputArea-output").filter(has=page.locator(".noUi-handle")).all()


def move_slider(widget: Locator, key: str = "ArrowRight") -> float:
    """The seconds until the first picture has been replaced."""
    return widget.evaluate(UNTIL_REDRAWN, key)


def main(pictures: Path, numbers: list[str]) -> None:
    with jupyter_lab(SERVE, NOTEBOOKS.parent) as page:
        for path in sorted(path for number in numbers for path in NOTEBOOKS.glob(f"{number}*.ipynb")):
            open_alone(page, f"notebooks/{path.name}")
            started = time.perf_counter()
            run_all(page)
            seconds, moves = time.perf_counter() - started, []
            page.wait_for_timeout(1000)
            for widget in widgets(page):
                moves += [move_slider(widget, key) for key in ("ArrowRight", "ArrowLeft") * 3]
            height = page.locator(".jp-WindowedPanel-viewport").evaluate("cells => cells.scrollHeight")
            page.set_viewport_size({"width": 1300, "height": height + 200})
            page.wait_for_timeout(1000)
            page.locator(".jp-WindowedPanel-viewport").screenshot(path=pictures / f"{path.stem}.png")
            slowest = f", slowest widget move {max(moves):.2f} s" if moves else ""
            print(f"{path.stem}: {seconds:.0f} s, {page.locator(NOISE).count()} logs or bars{slowest}", flush=True)
            choose(page, "Kernel", "Shut Down Kernel")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or [""])
