"""The report, in headless Chromium."""

import numpy as np
import pytest

import pipeline
from pipeline.trace import compare, html_report, record
from tests.support.browser import chromium_browser
from tests.support.faults import IMAGE, float_model, quantized_model

pytestmark = pytest.mark.slow

HOSTILE = "</script><img src=x onerror=alert(1)><!-- $data"


@pytest.fixture(scope="module")
def browser():
    with chromium_browser() as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, which must load nothing else and raise no error."""
    page, path, noticed = (
        browser.new_page(viewport={"width": 1440, "height": 900}),
        tmp_path / "report.html",
        [],
    )
    for event in ("request", "pageerror", "console", "dialog"):
        page.on(event, lambda each: noticed.append(getattr(each, "url", each)))

    def opened(text):
        path.write_text(text, "utf-8")
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert noticed == [path.as_uri()]


def loaded(model):
    return pipeline.load(model, backends=["reference"])


def nodes(page):
    return page.locator("tbody td:nth-child(2)").all_text_contents()


def test_a_comparison_opens_at_its_fault_and_can_be_sorted_filtered_and_explored(show):
    model = loaded(quantized_model(r2=0.05))
    page = show(html_report(compare(loaded(float_model()), model, IMAGE), model.profile(IMAGE, 1)))
    assert page.inner_text("#verdict").startswith("First fault: conv2 (Conv)")
    assert page.inner_text("#details h2").startswith("conv2")
    assert page.locator("#details canvas").count() == 8
    for part in (
        "#details .histogram rect",
        "#by-layer .mark",
        "#timeline .chosen",
        "#memory .mark",
    ):
        assert page.locator(part).count()

    assert nodes(page) == ["x", "conv1", "conv2", "conv3"]
    page.click("th:has-text('Own dB')")
    ascending = nodes(page)
    page.click("th:has-text('Own dB')")
    assert ascending[0] == "conv2" and nodes(page) == ascending[::-1]
    page.fill("#filter", "FAULT")
    assert nodes(page) == ["conv2"]
    page.fill("#filter", "")
    page.locator("#by-layer .mark").nth(1).click()
    assert "conv1" in page.inner_text("tr.chosen")


def test_names_stay_text_and_nans_are_drawn(show):
    source = float_model(spoil=np.nan)
    source.graph.node[2].name = HOSTILE
    model = loaded(source)
    page = show(html_report(record(model, IMAGE), model.profile(IMAGE, 1), title=HOSTILE))
    assert page.title() == page.inner_text("#verdict button") == HOSTILE
    assert not page.locator("img").count()
    pixel = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data]"
    assert page.locator("canvas").nth(5).evaluate(pixel) == [230, 40, 60, 255]


def test_a_thousand_nodes_stay_within_reach(show):
    graph = pipeline.Graph()
    x = graph.input("x", (1, 8, 8, 4))
    for block in range(500):
        x = (x + (x * 0.001).named(f"branch {block}")).named(f"sum {block}")
    graph.output("y", x)
    model, ones = loaded(graph), np.ones(x.shape, np.float32)
    page = show(html_report(record(model, ones), model.profile(ones, 1)))
    assert len(nodes(page)) == page.locator("#graph g").count() == 1002
    page.locator("#graph g").nth(900).click()
    page.press("#table-scroll", "ArrowDown")
    assert page.inner_text("#details h2").startswith("branch 450")
    row, frame = (page.locator(part).bounding_box() for part in ("tr.chosen", "#table-scroll"))
    assert frame["y"] < row["y"] < frame["y"] + frame["height"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
