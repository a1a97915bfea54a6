"""What an executor's job runs: one pickled call. It leaves the result beside it."""

import pickle
import sys
import traceback
from pathlib import Path
from typing import Any

import cloudpickle


def main(file: Path) -> int:
    # A failed attempt's exception must not pass for the result of one that is killed.
    file.with_suffix(".result").unlink(missing_ok=True)
    try:
        with file.open("rb") as stored:
            sys.path[:] = pickle.load(stored)
            call = pickle.load(stored)
        content, code = cloudpickle.dumps((True, call(), None)), 0
    except Exception as error:
        traceback.print_exc()
        content, code = _pickled(error, traceback.format_exc()), 1
    file.with_suffix(".draft").write_bytes(content)
    file.with_suffix(".draft").replace(file.with_suffix(".result"))
    return code


def _pickled(error: Exception, trace: str) -> Any:
    try:
        pickle.loads(content := cloudpickle.dumps((False, error, trace)))
    except Exception:
        return pickle.dumps((False, RuntimeError(repr(error)), trace))
    return content


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
