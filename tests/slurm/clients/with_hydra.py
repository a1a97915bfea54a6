import os
from pathlib import Path

import hydra


@hydra.main(version_base=None)
def main(config):
    Path(f"result-{config.n}").write_text(f"{12 // config.n} {os.environ['EVENHAND_JOB_ID']}")


if __name__ == "__main__":
    main()
