import sys

from gtjax.cli.main import main

sys.exit(main())
