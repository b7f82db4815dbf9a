import sys

from warpkiln._cli import main

sys.exit(main())
