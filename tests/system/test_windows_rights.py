"""What keeps one user's jobs apart on Windows. Wine judges the lists, but keeps none for files."""

import pytest

from tests import wine

pytestmark = pytest.mark.timeout(600)

# Wine has one logon, whose SID is S-1-5-5-0-0. Here that is job 1.0's, and it is no administrator.
MAY_WRITE = """
import ctypes, win32api, win32con, win32security as s
from lull_workers.system.windows import accounts, integrity, logon_sid, rights
real = logon_sid.of
logon_sid.of = lambda *who: "S-1-5-5-0-0" if who == ("lull-job-a", "1.0") else real(*who)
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
    print("process", may_write(s.GetTokenInformation(accounts.log_on(*who), s.TokenDefaultDacl)))
"""
# Wine lacks the call. Its stand-in has Wine read the SIDs, by disabling them in a token.
LOGON = """
import ctypes, win32security as s
from ctypes import c_ulong, c_void_p, c_wchar_p
from lull_workers.system.windows import accounts, api, logon_sid
own = accounts._own_token()
@ctypes.WINFUNCTYPE(ctypes.c_int, *[c_wchar_p] * 3, *[c_ulong] * 2, *[c_void_p] * 6)
def stand_in(name, domain, password, kind, provider, groups, token, *rest):
    print(name, domain, password, kind, provider, *rest)
    given = (api.raw(own), 0, c_void_p(groups), None, None, c_void_p(token))
    return password == "right" and not api.ntdll.NtFilterToken(*given)
logon_sid.advapi32.LogonUserExExW = stand_in
def enabled(token):
    groups = s.GetTokenInformation(token, s.TokenGroups)
    return {s.ConvertSidToStringSid(sid) for sid, how in groups if how & s.SE_GROUP_ENABLED}
print(*sorted(enabled(own) - enabled(logon_sid.log_on("lull-job", "right", "S-1-5-5-0-0"))))
try:
    logon_sid.log_on("lull-job", "wrong", logon_sid.of("lull-job", "1.0"))
except OSError:
    print("refused")
"""


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    with wine.windows(tmp_path_factory.mktemp("windows")) as machine:
        yield machine


def test_a_job_may_write_its_own_folder_desktop_and_processes_and_no_other_jobs(desktop):
    assert desktop.run("-c", MAY_WRITE).stdout.splitlines() == [
        f"{what} {is_its_own}"
        for is_its_own in (True, False, False)
        for what in ("folder", "desktop", "process")
    ]


def test_a_job_logs_on_for_batch_work_with_its_own_sid_and_the_local_one(desktop):
    assert desktop.run("-c", LOGON).stdout.splitlines() == [
        "lull-job . right 4 0 None None None None",
        "S-1-2-0 S-1-5-5-0-0",
        "lull-job . wrong 4 0 None None None None",
        "refused",
    ]
