"""python -m lull_workers.tray.windows

The icon in the notification area, which belongs to a hidden window.
"""

import contextlib
from functools import cache

import pywintypes
import win32api
import win32con
import win32event
import win32gui
import winerror

from lull_workers.tray import icons, view
from lull_workers.tray.app import App
from lull_workers.tray.view import Action, Notice, State, View

WINDOW_CLASS = "LullTray"
_FROM_THE_ICON, _FROM_THE_APP = win32con.WM_APP, win32con.WM_APP + 1
_LONGEST_TIP, _LONGEST_TITLE, _LONGEST_BODY = 127, 63, 255
_NIN_BALLOONUSERCLICK = win32con.WM_USER + 5


class _Panel:
    def __init__(self, app: App) -> None:
        self._app = app
        self._view = view.view_of([])
        kind = win32gui.WNDCLASS()
        kind.lpszClassName = WINDOW_CLASS  # type: ignore[misc]
        kind.lpfnWndProc = {  # type: ignore[misc]
            _FROM_THE_ICON: self._on_mouse,
            _FROM_THE_APP: self._on_change,
            # Each Explorer that starts sends this, but not to windows that are only for messages.
            win32gui.RegisterWindowMessage("TaskbarCreated"): self._on_new_taskbar,
            win32con.WM_DESTROY: self._on_end,
        }
        self._window = win32gui.CreateWindow(
            win32gui.RegisterClass(kind), "Lull", 0, 0, 0, 0, 0, 0, 0, 0, None
        )
        self._on_change()

    def show(self, view: View) -> None:
        self._view = view
        win32gui.PostMessage(self._window, _FROM_THE_APP, 0, 0)

    def notify(self, notice: Notice) -> bool:
        words = (notice.body[:_LONGEST_BODY], 0, notice.title[:_LONGEST_TITLE], win32gui.NIIF_INFO)
        return self._send(win32gui.NIM_MODIFY, win32gui.NIF_INFO, 0, 0, "", *words)

    def _send(self, message: int, *data: object) -> bool:
        """False if there is no taskbar, or if the icon is not on it."""
        with contextlib.suppress(pywintypes.error):
            win32gui.Shell_NotifyIcon(message, (self._window, 0, *data))
            return True
        return False

    def _on_change(self, *_: int) -> int:
        parts = win32gui.NIF_MESSAGE | win32gui.NIF_ICON | win32gui.NIF_TIP
        tip = f"Lull\n{self._view.tooltip}"[:_LONGEST_TIP]
        data = (parts, _FROM_THE_ICON, _icon(self._view.state), tip)
        if not self._send(win32gui.NIM_MODIFY, *data):
            self._send(win32gui.NIM_ADD, *data)
        return 0

    def _on_new_taskbar(self, *_: int) -> int:
        self._on_change()
        self._app.look()
        return 0

    def _on_end(self, *_: int) -> int:
        self._send(win32gui.NIM_DELETE)
        win32gui.PostQuitMessage(0)
        return 0

    def _on_mouse(self, window: int, message: int, icon: int, event: int) -> int:
        """The keyboard's Enter and menu keys arrive as clicks too."""
        if event in (win32con.WM_LBUTTONUP, win32con.WM_RBUTTONUP):
            self._app.look()  # for a pool that was joined since the logon
            self._show_menu()
        elif event == _NIN_BALLOONUSERCLICK:
            self._app.click(Action.OPEN_PAGE)
        return 0

    def _show_menu(self) -> None:
        menu = win32gui.CreatePopupMenu()
        for label, action, is_enabled in self._view.menu:
            look = win32con.MF_STRING if is_enabled else win32con.MF_GRAYED
            text = label.replace("&", "&&")  # a single one would mark an access key
            kind = look if label else win32con.MF_SEPARATOR
            win32gui.AppendMenu(menu, kind, action or 0, text)  # type: ignore[call-arg]
        # Unless the window is in front, a click elsewhere would not close the menu.
        with contextlib.suppress(pywintypes.error):
            win32gui.SetForegroundWindow(self._window)
        how = win32con.TPM_RETURNCMD | win32con.TPM_NONOTIFY | win32con.TPM_RIGHTBUTTON
        chosen = win32gui.TrackPopupMenu(menu, how, *win32gui.GetCursorPos(), 0, self._window, None)
        win32gui.PostMessage(self._window, win32con.WM_NULL, 0, 0)
        win32gui.DestroyMenu(menu)  # type: ignore[call-arg]
        if chosen:
            self._app.click(Action(chosen))


@cache
def _icon(state: State) -> object:
    return win32gui.CreateIconFromResource(icons.file_of(state).read_bytes(), True)


def main() -> None:
    app = App()
    with contextlib.closing(win32event.CreateMutex(None, False, f"Local\\{WINDOW_CLASS}")):
        if win32api.GetLastError() != winerror.ERROR_ALREADY_EXISTS:  # in this logon
            app.start(_Panel(app))
            win32gui.PumpMessages()


if __name__ == "__main__":
    main()
