"""Atomic replacement of a file."""

import os

import pytest

from hbnlib.utils.atomic_write import write_atomically


def test_write_atomically_keeps_original_on_error(tmp_path):
    (file := tmp_path / "model.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(file) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), file.read_text()) == (["model.json"], "old")


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX permissions and symbolic links")
def test_write_atomically_follows_symlink_and_preserves_mode(tmp_path):
    (file := tmp_path / "private.json").write_text("old")
    file.chmod(0o600)
    (link := tmp_path / "latest.json").symlink_to(file)
    with write_atomically(link) as temporary_path:
        temporary_path.write_text("new")
        assert file.read_text() == "old"
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_write_atomically_rejects_missing_directory(tmp_path):
    with (
        pytest.raises(ValueError, match=r"directory .*absent does not exist"),
        write_atomically(tmp_path / "absent" / "model.json"),
    ):
        pass
