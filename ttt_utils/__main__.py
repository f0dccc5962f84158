import sys

from ttt_utils.study.cli import main

sys.exit(main())
