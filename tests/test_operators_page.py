from docs import list_operators


def test_the_page_lists_what_the_importers_have():
    written = list_operators.PAGE.read_text("utf-8")
    assert written == list_operators.current_page(), "run `python -m docs.list_operators`"
