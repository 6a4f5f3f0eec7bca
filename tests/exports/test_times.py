"""Times in a local zone, from a clock with no date, or not recorded at all."""

import pytest

from tests.exports.samples import CLIENT, DIALECTS, EPOCH, EVE_FLOW, SERVER, START, lines

PARIS = "CET-1CEST,M3.5.0,M10.5.0/3"


@pytest.fixture
def in_paris(machine_zone):
    machine_zone(PARIS)


def nfdump(*times):
    return "".join(
        f"{when},0.000,17,{CLIENT},{5000 + n},{SERVER},53,1,60,1\n" for n, when in enumerate(times)
    )


def test_nfdumps_times_are_the_machines(convert, write, in_paris):
    path = write(nfdump("2024-01-15 09:00:00.000", "2024-07-15 09:00:00.000", "2024-10-27 02:30:00.000"))
    result = convert(path)
    assert [flow["start"].hour for flow in result.flows] == [8, 7, 0]
    assert "CET/CEST" in result.stderr
    result = convert(path, "--timezone", "UTC")
    assert [flow["start"].hour for flow in result.flows] == [9, 9, 2]
    assert "machine" not in result.stderr


@pytest.mark.parametrize("name", ["silk", "argus", "plain, two-way"])
def test_other_zoneless_times_stay_utc(convert, write, in_paris, name):
    assert convert(write(DIALECTS[name][0])).pick("start") == [(START,)]


@pytest.mark.parametrize(
    ("name", "hour"),
    [("Eastern Daylight Time", 13), ("W. Europe Standard Time", 8), ("Mitteleuropäische Zeit", 8)],
)
def test_suricata_on_windows_names_its_zone(convert, write, in_paris, name, hour):
    times = {"start": f"2024-03-15T09:00:01.000000{name}", "end": f"2024-03-15T09:00:03.000000{name}"}
    result = convert(write(lines(EVE_FLOW | {"flow": EVE_FLOW["flow"] | times})))
    assert result.pick("start", "duration") == [(START.replace(hour=hour), 2)]


@pytest.mark.parametrize("zero", ["1970-01-01 00:00:00.000", "1970-01-01 01:00:00.000"])
def test_the_start_of_1970_is_no_time(convert, write, zero):
    result = convert(write(nfdump(zero, "2024-03-15 09:00:01.000", zero)), "--timezone", "UTC")
    assert result.pick("start", "duration") == [(None, None), (START, 0), (None, None)]


def test_no_zone_is_named_for_a_file_without_times(convert, write):
    assert "machine" not in convert(write(nfdump("1970-01-01 00:00:00.000"))).stderr


def test_a_clock_that_starts_at_zero_keeps_its_times(convert, write):
    result = convert(write(nfdump("1970-01-01 00:00:00.000", "1970-01-01 00:00:05.000")), "--timezone", "UTC")
    assert [flow["start"].timestamp() for flow in result.flows] == [0, 5]


@pytest.mark.parametrize(
    ("first", "ticks", "seconds"),
    [(500_000, 100, 0.1), (EPOCH, 60_000, 60), (4 * 10**9, 100, 0.1), (EPOCH, 100, 100)],
)
def test_first_switched_may_be_uptime(convert, write, first, ticks, seconds):
    record = {"IPV4_SRC_ADDR": CLIENT, "IPV4_DST_ADDR": SERVER, "L4_SRC_PORT": 5000, "L4_DST_PORT": 123}
    record |= {"PROTOCOL": 17, "IN_PKTS": 2, "IN_BYTES": 152}
    result = convert(write(lines(record | {"FIRST_SWITCHED": first, "LAST_SWITCHED": first + ticks})))
    assert result.pick("duration") == [(seconds,)]
    assert ("no date" in result.stderr) == (ticks != seconds)


def test_pmaccts_times_are_local_and_may_have_no_end(convert, write, in_paris):
    header = "SRC_IP,DST_IP,SRC_PORT,DST_PORT,PROTOCOL,TIMESTAMP_START,TIMESTAMP_END,PACKETS,BYTES\n"
    row = f"{CLIENT},{SERVER},5000,53,udp,2024-03-15 10:00:01.000000,0000-00-00 00:00:00.000000,1,60\n"
    assert convert(write(header + row)).pick("start", "duration") == [(START, None)]


def test_a_likely_time_column_is_pointed_out(convert, write):
    result = convert(write(f"OpenedTime,dst_port,protocol,packets,bytes\n{EPOCH},53,17,1,60\n"))
    assert "'OpenedTime'" in result.stderr


def test_the_python_cicflowmeters_respelled_dates_are_not_guessed(convert, write):
    result = convert(write(DIALECTS["cicflowmeter, Python"][0].replace("2024-03-15", "3/4/2024")))
    assert "day first or month first" in result.stderr
