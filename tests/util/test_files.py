import pytest

from vkfarm.util.files import PRIVATE, atomic_replacement, write_atomically


def test_a_failed_replacement_keeps_the_old_file_and_leaves_nothing_behind(tmp_path):
    path = tmp_path / ("n" * 255)
    write_atomically(path, "über")
    with pytest.raises(KeyboardInterrupt), atomic_replacement(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == "über".encode()


def test_a_private_file_is_private_before_it_has_content(tmp_path):
    path = tmp_path / "secret"
    path.touch(0o644)
    with atomic_replacement(path, PRIVATE) as temporary:
        assert temporary.stat().st_mode & 0o777 == 0o600
    assert path.stat().st_mode & 0o777 == 0o600
