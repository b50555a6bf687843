"""What keeps one user's jobs apart on Windows. Wine judges the lists, but keeps none for files."""

import pytest

from tests import wine

pytestmark = pytest.mark.timeout(600)

# Wine has one logon, whose SID is S-1-5-5-0-0. Here that is job 1.0's, and it is no administrator.
MAY_WRITE = """
import ctypes, win32api, win32con, win32security as s
from lull_workers.system.windows import accounts, integrity, logon_sid, rights
real = logon_sid.of
logon_sid.of = lambda *who: real(*who).replace(real("lull-job-a", "1.0"), "S-1-5-5-0-0")
token = accounts.log_on("lull-job-a", "1.0")
token = s.CreateRestrictedToken(token, 0, [(s.ConvertStringSidToSid("BA"), 0)], None, None)
token = s.DuplicateToken(token, s.SecurityImpersonation)
def may_write(entries):
    descriptor, system = s.SECURITY_DESCRIPTOR(), s.ConvertStringSidToSid("SY")
    descriptor.SetSecurityDescriptorOwner(system, False)
    descriptor.SetSecurityDescriptorGroup(system, False)
    descriptor.SetSecurityDescriptorDacl(True, entries, False)
    size, granted, is_allowed = map(ctypes.c_ulong, (256, 0, 0))
    assert logon_sid.advapi32.AccessCheck(
        bytes(descriptor), ctypes.c_void_p(int(token)), 2, (ctypes.c_ulong * 4)(1, 2, 4, 7),
        ctypes.create_string_buffer(256), *map(ctypes.byref, (size, granted, is_allowed)),
    )
    return bool(is_allowed.value)
s.SetNamedSecurityInfo = lambda *given: print("folder", may_write(given[5]))
integrity.Desktop = lambda access: may_write(access.SECURITY_DESCRIPTOR.GetSecurityDescriptorDacl())
for who in (("lull-job-a", "1.0"), ("lull-job-a", "1.1"), ("lull-job-b", "1.0")):
    rights.give_away("folder", *who)
    print("desktop", rights.desktop_for(*who))
"""
FOLDERS_LIST = """
import win32security as s
from lull_workers.system.windows import logon_sid, rights
def show(path, kind, what, owner, group, entries, label):
    for (_, flags), access, sid in map(entries.GetAce, range(entries.GetAceCount())):
        print(flags, hex(access), s.ConvertSidToStringSid(sid))
s.SetNamedSecurityInfo = show
rights.give_away("folder", "lull-job", "1.0")
"""
# Wine lacks the call. A stand-in reads the TOKEN_GROUPS as Microsoft lays them out for 64 bits.
LOGON = """
import ctypes, pathlib, struct, sys, win32security as s
from ctypes import c_ulong, c_void_p, c_wchar_p
from lull_workers.system.windows import accounts, api, logon_sid
@ctypes.WINFUNCTYPE(ctypes.c_int, *[c_wchar_p] * 3, *[c_ulong] * 2, *[c_void_p] * 6)
def stand_in(name, domain, password, kind, provider, groups, token, *rest):
    print(name, domain, password, kind, provider, *rest)
    count, *added = struct.unpack("I4xPI4xPI", ctypes.string_at(groups, 36))
    for sid, attributes in [added[:2], added[2:]][:count]:
        found = s.SID(ctypes.string_at(sid, logon_sid.advapi32.GetLengthSid(c_void_p(sid))))
        print(s.ConvertSidToStringSid(found), hex(attributes))
    c_void_p.from_address(token).value = accounts._own_token().Detach()
    return password == "right"
logon_sid.advapi32.LogonUserExExW, accounts.IS_WINE = stand_in, False
accounts.password_file = lambda name: pathlib.Path("password")
pathlib.Path("password").write_text(sys.argv[1])
try:
    print(s.GetTokenInformation(accounts.log_on("lull-job", "1.0"), s.TokenType))
except OSError:
    print("refused")
"""


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    with wine.windows(tmp_path_factory.mktemp("windows")) as machine:
        yield machine


def test_a_job_may_write_its_own_folder_and_desktop_and_no_other_jobs(desktop):
    assert desktop.run("-c", MAY_WRITE).stdout.splitlines() == [
        f"{what} {is_its_own}"
        for is_its_own in (True, False, False)
        for what in ("folder", "desktop")
    ]


def test_a_jobs_logon_has_the_sid_that_its_folder_hands_down_to_all_below(desktop):
    call, own, local, kind = desktop.run("-c", LOGON, "right").stdout.splitlines()
    sid, attributes = own.split()
    assert (call, kind) == ("lull-job . right 4 0 None None None None", "1")  # batch, and primary
    assert (sid[:8], attributes, local) == ("S-1-5-5-", "0xc0000007", "S-1-2-0 0x7")
    assert desktop.run("-c", FOLDERS_LIST).stdout.splitlines() == [
        *(f"3 0x1f01ff {who}" for who in ("S-1-5-18", "S-1-5-32-544", sid)),
        "3 0x20000 S-1-3-4",  # an owner may only read the list
    ]


def test_a_logon_that_fails_is_an_error(desktop):
    assert desktop.run("-c", LOGON, "wrong").stdout.endswith("refused\n")
