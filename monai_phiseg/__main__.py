import sys

from monai_phiseg.cli import main

sys.exit(main())
