"""python -m lull_workers.tray.linux

Shows the icon and sends the notifications, until the login ends or a newer icon replaces this one.
"""

import os
import signal
import socket
import sys
import time
from functools import partial
from typing import NoReturn

from lull_workers.base.threads import start_essential
from lull_workers.daemon import control
from lull_workers.system.linux.input import session_paths
from lull_workers.tray import glib, indicator, view
from lull_workers.tray.app import App
from lull_workers.tray.indicator import Indicator
from lull_workers.tray.view import Notice, View

NAME = "org.lull_pool.Tray"
_PANEL = "org.kde.StatusNotifierWatcher"
_NOTIFIER = "org.freedesktop.Notifications"
_NOTIFY = (_NOTIFIER, "/org/freedesktop/Notifications", _NOTIFIER, "Notify")
# "lull" is the icon that joining installs. The last 0 keeps a notification until it is dismissed,
# since a login's first seconds are easily missed.
_NOTIFICATION = "('Lull', uint32 0, 'lull', %s, %s, @as [], @a{sv} {}, 0)"
_SESSION_BUS = 2
_ALLOW_REPLACEMENT, _REPLACE = 1, 2
_PATIENCE_MS = 10_000
_BETWEEN_LOOKS_S = 1


class _Panel:
    def __init__(self, gio: glib.Library, bus: glib.Pointer, app: App) -> None:
        self._gio = gio
        self._bus = bus
        self._icon = _icon_for(app)
        self.loop = glib.MainLoop(gio)
        # The newest stays, since a bus may outlive a login. A bus that ends takes the name too.
        flags, lost = _ALLOW_REPLACEMENT | _REPLACE, glib.callback(self.loop.quit)
        gio.g_dbus_connection_set_exit_on_close(bus, False)
        gio.g_bus_own_name_on_connection(bus, NAME, flags, None, lost, None, None)
        appeared = glib.callback(app.look)
        gio.g_bus_watch_name_on_connection(bus, _NOTIFIER, 0, appeared, None, None, None)
        if self._icon:
            changes = map(glib.callback, (self._icon.panel_appeared, self._icon.panel_vanished))
            gio.g_bus_watch_name_on_connection(bus, _PANEL, 0, *changes, None, None)

    def show(self, view: View) -> None:
        if self._icon:
            self.loop.soon(partial(self._icon.show, view))

    def notify(self, notice: Notice) -> bool:
        body = self._gio.g_markup_printf_escaped("%s", notice.body.encode())  # it may be markup
        words = self._gio.g_variant_new_parsed(_NOTIFICATION, notice.title.encode(), body)
        self._gio.g_free(body)
        how = (None, 0, _PATIENCE_MS, None, None)
        if answer := self._gio.g_dbus_connection_call_sync(self._bus, *_NOTIFY, words, *how):
            self._gio.g_variant_unref(answer)
        return bool(answer)


def _icon_for(app: App) -> Indicator | None:
    """Without the library the program still runs, since the owner must hear of Lull."""
    if not (gtk := indicator.library()):
        print(f"Lull can show only notifications, and no icon. {indicator.ADVICE}", file=sys.stderr)
        return None
    if not indicator.open_display(gtk):
        sys.exit("The display cannot be reached. Run this in a graphical login, or add --page.")
    return Indicator(gtk, view.view_of([]), app.click)


def _look_when_workers_start(listener: socket.socket, app: App) -> NoReturn:
    while True:
        listener.accept()[0].close()
        app.look()
        time.sleep(_BETWEEN_LOOKS_S)  # since anybody may call


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would not notice it in GLib's loop
    indicator.configure()
    app = App()
    if not session_paths.session_bus():
        sys.exit("There is no session bus. Run this in a graphical login, or add --page.")
    try:
        gio = glib.Library("libgio-2.0.so.0")
    except OSError:
        sys.exit(f"The icon needs a library. {indicator.ADVICE} Add --page to do without it.")
    if not (bus := gio.g_bus_get_sync(_SESSION_BUS, None, None)):
        sys.exit("The session bus cannot be reached. Add --page to do without it.")
    panel = _Panel(gio, bus, app)
    own_address = f"\0{control.TRAYS}{os.urandom(8).hex()}"
    listener = socket.create_server(own_address, family=socket.AF_UNIX, backlog=1)
    app.start(panel)
    start_essential(partial(_look_when_workers_start, listener, app))
    panel.loop.run()


if __name__ == "__main__":
    main()
