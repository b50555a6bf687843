import pytest

from lull_events.model.job_files import FileEnd
from lull_services.web.file_text import text_of


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"", ""),
        (b"one\r\ntwo\tthree\r\n", "one\ntwo\tthree\n"),
        (b" 10%\r 50%\r100%\ndone", "100%\ndone"),
        (b"\x1b[1;31mred\x1b[0m \x1b]0;title\x07\x1b(Bplain", "red plain"),
        (b"\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("Gr\xfc\xdfe aus Bonn".encode("latin-1"), "Gr\ufffd\ufffde aus Bonn"),
        ("this is \u202etxt.exe\x00".encode(), "this is \ufffdtxt.exe\ufffd"),
        (bytes(100), None),
    ],
)
def test_output_is_shown_as_a_terminal_leaves_it(data, text):
    assert text_of(FileEnd(data, len(data))) == text


def test_the_end_of_a_long_file_begins_with_a_whole_line_if_it_has_one():
    assert text_of(FileEnd(b"rt\nwhole\n", 100)) == "whole\n"
    assert text_of(FileEnd("\xfc one line\n".encode()[1:], 100)) == " one line\n"
