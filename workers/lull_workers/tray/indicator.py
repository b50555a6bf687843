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
# The panel draws the icon and the menu. So GTK gets no graphics driver, which alone would take
# 25 MB, no modules, and the smallest of its built-in themes.
_FRUGAL = {
    "GDK_GL": "disable",
    "GIO_USE_VFS": "local",
    "GTK_MODULES": "",
    "GTK_THEME": "win32",
    "NO_AT_BRIDGE": "1",
}
_SERVICE, _ACTIVE = 2, 1  # an indicator's category and status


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


def configure() -> None:
    """Call it before any thread starts. `os.environ` stays as it is, for the owner's browser."""
    for name, value in _FRUGAL.items():
        os.putenv(name, value)


def open_display(gtk: glib.Library) -> bool:
    """From then on, this process ends when the display does."""
    gtk.gtk_disable_setlocale()  # or the English menu would have dates in another language
    gtk.gtk_init_check(None, None)
    if hasattr(gtk, "XSetIOErrorHandler"):  # GTK takes a logout from X11 for a failure
        gtk.XSetIOErrorHandler(glib.callback(partial(os._exit, 0)))
    return bool(gtk.gdk_display_get_default())


class Indicator:
    """Has an icon only while there is a panel. Otherwise GTK would draw one, for 5 MB more."""

    def __init__(self, gtk: glib.Library, view: View, click: Callable[[Action], None]) -> None:
        self._gtk = gtk
        self._view = view
        self._on_click = {action: glib.callback(partial(click, action)) for action in Action}
        self._icon: glib.Pointer | None = None

    def panel_appeared(self) -> None:
        gtk, name = self._gtk, icons.file_of(self._view.state).stem
        self._icon = gtk.app_indicator_new_with_path("lull", name, _SERVICE, str(icons.FOLDER))
        self._menu = gtk.gtk_menu_new()
        self._lines: list[glib.Pointer] = []
        # These stay, so that a click on an outdated menu still does what it said.
        self._commands = [self._add(item, -1) for item in self._view.commands]
        self._draw(self._view)
        gtk.app_indicator_set_menu(self._icon, self._menu)
        # A middle click opens the page. That is all that a panel without menus offers, as sway's.
        gtk.app_indicator_set_secondary_activate_target(self._icon, self._commands[-1])
        gtk.app_indicator_set_status(self._icon, _ACTIVE)

    def panel_vanished(self) -> None:
        if self._icon:
            self._gtk.gtk_widget_destroy(self._menu)
            self._gtk.g_object_unref(self._icon)
            self._icon = None

    def show(self, view: View) -> None:
        if self._icon and view != self._view:
            self._draw(view)
        self._view = view

    def _draw(self, view: View) -> None:
        gtk = self._gtk
        # Lines are made anew, since the library escapes an underscore only in a new item.
        for widget in self._lines:
            gtk.gtk_widget_destroy(widget)
        self._lines = [self._add(Item(line), place) for place, line in enumerate(view.lines)]
        for widget, item in zip(self._commands, view.commands, strict=True):
            gtk.gtk_widget_set_sensitive(widget, item.is_enabled)
        gtk.app_indicator_set_icon_full(self._icon, icons.file_of(view.state).stem, "Lull")
        gtk.app_indicator_set_title(self._icon, _title_of(view).encode())

    def _add(self, item: Item, place: int) -> glib.Pointer:
        gtk = self._gtk
        if item.label:
            widget = gtk.gtk_menu_item_new_with_label(item.label.encode())
        else:
            widget = gtk.gtk_separator_menu_item_new()
        if item.action:
            chosen = self._on_click[item.action]
            gtk.g_signal_connect_data(widget, "activate", chosen, None, None, 0)
        gtk.gtk_widget_set_sensitive(widget, item.is_enabled)
        gtk.gtk_widget_show(widget)
        gtk.gtk_menu_shell_insert(self._menu, widget, place)
        return widget


def _title_of(view: View) -> str:
    """Panels show it as a tooltip. Some take it for markup, and others do not."""
    if {"<", "&"} & {*view.tooltip}:
        return "Lull"
    return view.tooltip if view.state == "off" else f"Lull: {view.tooltip}"
