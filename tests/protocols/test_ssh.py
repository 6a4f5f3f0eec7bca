import pytest

from tests.capture.talking import connection
from tests.protocols.samples_encrypted import SAMPLES, zeek_flow

SOFTWARE = {"src_ssh_software": "paramiko_3.4.0", "dst_ssh_software": "OpenSSH_9.2p1 Debian-2"}


@pytest.mark.parametrize("missed", [0, 2])
def test_the_client_is_told_from_a_server_that_greets_first(converted, missed):
    [flow] = converted(SAMPLES["ssh"][missed:])
    assert flow.items() >= (SOFTWARE | {"app_protocol": "ssh", "ssh_client": "library"}).items()
    assert flow["login_accepted"] is None


@pytest.mark.parametrize(
    ("greeting", "software", "kind"),
    [
        (b"SSH-2.0-OpenSSH_for_Windows_8.1\r\n", "OpenSSH_for_Windows_8.1", "openssh"),
        (b"SSH-2.0-PuTTY_Release_0.80\n", "PuTTY_Release_0.80", "putty"),
        (b"SSH-2.0-OpenSSH-keyscan\r\n", "OpenSSH-keyscan", "scanner"),
        (b"SSH-2.0-\x1b" + b"a" * 200 + b"\r\n", r"\x1b" + "a" * 95, "other"),
        (b"SSH-2.0-Open", None, None),
    ],
)
def test_kinds_of_client(converted, greeting, software, kind):
    [flow] = converted(connection(greeting))
    assert (flow["src_ssh_software"], flow["ssh_client"]) == (software, kind)


@pytest.mark.parametrize(("accepted", "refused", "as_json"), [(True, 2, False), (False, 3, True)])
def test_zeek_adds_the_result_of_the_login(cli, tmp_path, accepted, refused, as_json):
    row = {"auth_success": accepted, "auth_attempts": 3}
    row |= {"client": "SSH-2.0-paramiko_3.4.0", "server": "SSH-1.99-OpenSSH_9.2p1 Debian-2"}
    flow = zeek_flow(cli, tmp_path, "ssh", row, as_json)
    assert flow.items() >= (SOFTWARE | {"ssh_client": "library"}).items()
    assert (flow["login_accepted"], flow["logins_refused"]) == (accepted, refused)
