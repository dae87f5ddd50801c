from tests.scipy.listing import PAGE, current_page


def test_the_manuals_table_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run python -m tests.scipy.listing"
