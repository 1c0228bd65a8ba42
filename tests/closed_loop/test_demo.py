import shlex
import shutil
from dataclasses import replace

import pytest
from rich.console import Console

from hedgerank.cli.demo import NEXT
from hedgerank.report.terminal import show
from hedgerank.simulation.demo.run import run_demo
from hedgerank.simulation.demo.scene import headline

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
CHARTS = ["True chance of a click", "before and after", "Qini", "Risk-coverage"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, run_demo(folder)


def test_each_of_the_five_effects_occurs(demo):
    assert [figure.outcome for figure in demo[1].verdict.figures] == ["better"] * 5


def test_an_effect_that_did_not_occur_is_not_marked_as_a_gain():
    outcomes = [headline("", "", "", gain=gain).outcome for gain in (0, -0.1)]
    assert outcomes == ["unclear", "worse"]


def test_debiasing_flattens_the_curve_over_length(demo):
    curves = demo[1]["length"].tables["curves"]
    assert curves["after"].abs().max() < curves["before"].abs().max() / 2


def test_every_risk_coverage_curve_ends_at_the_error_of_all_rows(demo):
    ends = demo[1]["uncertainty"].tables["deciles"].group_by("estimate").last()
    assert ends["coverage"].to_list() == pytest.approx([1] * ends.height)
    assert ends["risk"].min() == pytest.approx(ends["risk"].max())


def test_the_summary_fits_a_screen_and_says_that_it_is_simulated(demo):
    console = Console(width=80, record=True)
    show(replace(demo[1], sections={}), console)
    text = console.export_text()
    assert text.count("\n") < 24
    assert "These users are simulated" in text


def test_the_suggested_commands_work_on_its_files(demo, command, tmp_path):
    shutil.copytree(demo[0], tmp_path, dirs_exist_ok=True)
    lines = [shlex.split(line)[1:] for line in NEXT.splitlines() if line.startswith("  hedgerank")]
    suggested = {words[0]: words for words in lines}
    (tmp_path / "ranked.csv").unlink()
    command(*suggested["rank"])
    assert (tmp_path / "ranked.csv").exists()
    assert command.json(*suggested["update"])["rows"] > 0


def test_a_folder_of_other_files_is_left_alone(command, tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "holds other files" in command.error("demo", ".")


def test_the_report_has_every_chart_fits_a_phone_and_logs_and_fetches_nothing(demo):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    address, logged, requested = (demo[0] / "report.html").as_uri(), [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.on("console", lambda message: logged.append(message.text))
        page.on("pageerror", lambda error: logged.append(str(error)))
        page.on("request", lambda request: requested.append(request.url))
        page.goto(address)
        captions = " ".join(page.locator("figcaption").all_text_contents())
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
    assert (logged, requested) == ([], [address])
    places = [captions.index(chart) for chart in CHARTS]
    assert places == sorted(places)


def test_a_second_demo_spares_a_config_that_was_changed(demo, command, tmp_path):
    config = shutil.copytree(demo[0], tmp_path / "again") / "hedgerank.toml"
    config.write_text("# mine")
    assert "has been changed" in command.error("demo", "again")
    assert config.read_text() == "# mine"
