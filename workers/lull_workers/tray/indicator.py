"""The icon and its menu on Linux, by the AppIndicator library. Only the main thread may call it."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from glob import glob

from lull_workers.tray import glib, icons
from lull_workers.tray.view import Action, Item, View

ADVICE = (
    "Install libayatana-appindicator3-1 (Debian, Ubuntu, SUSE) or libappindicator-gtk3 (Red Hat)."
)
_FILE_NAMES = ("libayatana-appindicator3.so.1", "libappindicator3.so.1")
_GRAPHICAL_SESSIONS = "/usr/share/*sessions/*.desktop"  # X11's and Wayland's
# An icon needs none of GTK's modules, and no graphics driver, which alone would take 25 MB.
_FRUGAL = {"GDK_GL": "disable", "NO_AT_BRIDGE": "1", "GTK_MODULES": "", "GIO_USE_VFS": "local"}
_SMALLEST_THEME = {"GTK_THEME": "win32"}  # built in on every system, and 2 MB smaller than Adwaita
_SYSTEM_SERVICE, _ACTIVE = 2, 1


def library() -> glib.Library | None:
    """Ayatana's, or else the original that it continues. None if neither is installed."""
    for name in _FILE_NAMES:
        with contextlib.suppress(OSError):
            return glib.Library(name)
    return None


def lack() -> str:
    """What to tell an administrator. Empty if nobody logs in graphically, or all is there."""
    if not glob(_GRAPHICAL_SESSIONS) or library():
        return ""
    return f"Owners get no tray icon, since a library is missing. {ADVICE}"


def open_display(gtk: glib.Library, draws_menu: bool) -> bool:
    """From then on, this process ends when the display does."""
    gtk.gtk_disable_setlocale()  # or the English menu would have dates in another language
    before = dict(os.environ)
    os.environ.update(_FRUGAL if draws_menu else _FRUGAL | _SMALLEST_THEME)
    gtk.gtk_init_check(None, None)
    if display := gtk.gdk_display_get_default():
        gtk.gtk_settings_get_default()  # which loads the theme
    os.environ.clear()
    os.environ.update(before)  # for the browser that the menu starts
    if hasattr(gtk, "XSetIOErrorHandler"):  # GTK takes a logout from X11 for a failure
        gtk.XSetIOErrorHandler(glib.callback(partial(os._exit, 0)))
    return bool(display)


class Indicator:
    def __init__(self, gtk: glib.Library, view: View, click: Callable[[Action], None]) -> None:
        self._gtk = gtk
        self._click = click
        self._menu = gtk.gtk_menu_new()
        self._lines: list[glib.Pointer] = []
        # These stay, so that a click on an outdated menu still does what it said.
        self._commands = [self._add(item, -1) for item in view.commands]
        name, folder = icons.file_of(view.state).stem, str(icons.FOLDER)
        self._icon = gtk.app_indicator_new_with_path("lull", name, _SYSTEM_SERVICE, folder)
        self.show(view)
        gtk.app_indicator_set_menu(self._icon, self._menu)
        # A middle click opens the page. That is all that a panel without menus offers, as sway's.
        gtk.app_indicator_set_secondary_activate_target(self._icon, self._commands[-1])
        gtk.app_indicator_set_status(self._icon, _ACTIVE)

    def show(self, view: View) -> None:
        gtk = self._gtk
        while len(self._lines) > len(view.lines):
            gtk.gtk_widget_destroy(self._lines.pop())
        while len(self._lines) < len(view.lines):
            self._lines.append(self._add(Item(view.lines[len(self._lines)]), len(self._lines)))
        for widget, line in zip(self._lines, view.lines, strict=True):
            gtk.gtk_menu_item_set_label(widget, line.encode())
        for widget, item in zip(self._commands, view.commands, strict=True):
            gtk.gtk_widget_set_sensitive(widget, item.is_enabled)
        gtk.app_indicator_set_icon_full(self._icon, icons.file_of(view.state).stem, "Lull")
        # Panels show the title as a tooltip. Some take it for markup, and others do not.
        title = "Lull" if {"<", "&"} & {*view.tooltip} else f"Lull: {view.tooltip}"
        gtk.app_indicator_set_title(self._icon, title.encode())

    def _add(self, item: Item, place: int) -> glib.Pointer:
        gtk = self._gtk
        if item.label:
            widget = gtk.gtk_menu_item_new_with_label(item.label.encode())
        else:
            widget = gtk.gtk_separator_menu_item_new()
        if item.action:
            chosen = glib.callback(partial(self._click, item.action))
            gtk.g_signal_connect_data(widget, "activate", chosen, None, None, 0)
        gtk.gtk_widget_set_sensitive(widget, item.is_enabled)
        gtk.gtk_widget_show(widget)
        gtk.gtk_menu_shell_insert(self._menu, widget, place)
        return widget
