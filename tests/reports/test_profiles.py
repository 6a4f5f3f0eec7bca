"""What an incident's flows are taken to have done."""

import pytest

from flowguard.incidents.profiles import carried_data
from tests.detection.made import table


@pytest.mark.parametrize(("hosts", "extra"), [(("10.0.0.1", "10.0.0.2"), 0), (("fd00::1", "fd00::2"), 20)])
def test_a_refused_connection_carried_no_data_in_either_ip_version(hosts, extra):
    sizes = [60 + extra, 300 + extra], 40 + extra
    assert carried_data(table([0, 1], *hosts, 80, (1, 1), sizes)).tolist() == [False, True]
