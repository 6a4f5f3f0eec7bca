"""The columns that several protocols share: who logs in, from which computer, and with what result."""

import pyarrow as pa

from flowguard.protocols.declaration import Column

MAX_USER, MAX_COMPUTER = 128, 64

# As spelled, without its domain. Never a machine's account, nor an anonymous one.
USER = Column("user", pa.string(), limit=MAX_USER, whole=True, reported=True, since=2)
# The client's own name, as it states it.
COMPUTER = Column("computer", pa.string(), limit=MAX_COMPUTER, whole=True, reported=True, since=2)
LOGINS_REFUSED = Column("logins_refused", pa.uint16(), since=2)
LOGIN_ACCEPTED = Column("login_accepted", pa.bool_(), since=2)
