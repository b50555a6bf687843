"""HTCondor's config files, and the settings that Lull takes from them."""

from lull_formats.config.advice import advice_on
from lull_formats.config.layers import desktop_config
from lull_formats.config.pool import PoolSettings
from lull_formats.config.reader import Config
from lull_formats.config.settings import DesktopSettings

__all__ = ["Config", "DesktopSettings", "PoolSettings", "advice_on", "desktop_config"]
