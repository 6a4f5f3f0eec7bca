"""zip and tar archives, whose members are read where they lie."""
