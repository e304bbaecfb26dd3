import json

import fuzzing
import pytest
from processes import python

CASES = {"edge_lists": 300, "graphalytics": 100, "damaged_files": 200, "perf_db": 300}
CASES |= {"gguf_headers": 120, "checkpoint_folders": 80}


@pytest.mark.parametrize("target", [target.__name__ for target in fuzzing.TARGETS])
def test_only_niellos_own_errors_come_out(target):
    process = python(fuzzing.__file__, target, CASES.get(target, 500), OPENBLAS_NUM_THREADS="1")
    assert process.returncode == 0, process.stderr
    outcome = json.loads(process.stdout)
    assert outcome["faults"] == {}
    assert outcome["accepted"] and outcome["refused"]  # The cases reach past the first check.
