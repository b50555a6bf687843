"""The owner's tray icon, which `lull owner app` starts. It runs all day, so it imports little.

    workers ─► app ─► view ─► linux, windows or macos, each of which is a program

`app` follows the workers and does what the menu asks. `view` decides what is shown. On Linux,
`indicator` shows it, and `glib` calls the C libraries.
"""
