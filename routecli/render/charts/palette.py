"""Chart colors."""

TEXT_COLOR = "#1b2430"
MUTED_TEXT_COLOR = "#5d6877"
GRID_COLOR = "#dfe3e9"
BACKGROUND_COLOR = "#ffffff"

# The HTML page replaces each color with the CSS variable of this name, to support dark mode.
THEME_COLORS = {
    "text": TEXT_COLOR,
    "muted-text": MUTED_TEXT_COLOR,
    "border": GRID_COLOR,
    "card-background": BACKGROUND_COLOR,
}

# These have enough contrast on both light and dark backgrounds.
BLUE = "#3573d4"
ORANGE = "#e07b2e"
TEAL = "#1f9e8c"
GREY = "#8c96a5"
SERIES_COLORS = (BLUE, ORANGE, TEAL, "#a678de", "#d6568c", "#c9ab2a")
