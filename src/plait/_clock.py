"""When Plait was imported. A source file that was saved later may differ from the code that runs."""

import time

IMPORTED_AT = time.time()
