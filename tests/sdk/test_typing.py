import shutil
from pathlib import Path

import pytest

from tests.sdk import checkers


@pytest.mark.parametrize("checker", [checkers.mypy, checkers.pyright])
def test_type_checkers_reject_a_wrong_input_and_infer_the_output(checker, tmp_path):
    usage = Path(shutil.copy(Path(__file__).with_name("typed_usage.py"), tmp_path))
    assert checker(usage) == checkers.marked_lines(usage)
