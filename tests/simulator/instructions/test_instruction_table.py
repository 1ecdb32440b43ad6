from scripts.write_instruction_table import PAGE, page


def test_the_manual_lists_exactly_the_instructions_of_the_code():
    assert PAGE.read_text(encoding="utf-8") == page(), "python -m scripts.write_instruction_table"
