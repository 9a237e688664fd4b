"""Functions that add styled elements to the current NiceGUI container. `static/page.css` has the classes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from nicegui import ui

STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
LOGO_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><circle cx="9" cy="9" r="7" fill="#3e6ab0"/>'
    '<circle cx="24" cy="11" r="5" fill="#21a585"/><circle cx="9" cy="25" r="5" fill="#6ccd5a"/>'
    '<circle cx="23" cy="24" r="7" fill="#fde725"/></svg>'
)
_PAGE_CSS = (STATIC_DIRECTORY / "page.css").read_text(encoding="utf-8")
_ERROR_DURATION_MS = 8000


def add_box(classes: str) -> ui.element:
    return ui.element().classes(classes)


def add_label(text: str = "", classes: str = "") -> ui.label:
    return ui.label(text).classes(classes)


def add_button(
    label: str, icon: str | None, on_click: Callable[..., Any] | None, classes: str = "flat"
) -> ui.button:
    button = ui.button(label, icon=icon, color=None, on_click=on_click)
    return button.props("no-caps no-wrap unelevated").classes(classes)


def add_icon_button(
    label: str, icon: str, on_click: Callable[..., Any] | None = None, single_click: bool = False
) -> ui.button:
    """With `single_click`, the second click of a double click is ignored, even if it hits another button."""
    button = ui.button(icon=icon, color=None).props("flat dense").classes("icon")
    if on_click and single_click:
        button.on("click", lambda: on_click(), js_handler="event => event.detail > 1 || emit()")
    elif on_click:
        button.on_click(on_click)
    button.props["aria-label"] = label
    button.props["title"] = label
    return button


def add_select(options: Any, value: Any = None, label: str | None = None, **arguments: Any) -> ui.select:
    return ui.select(options, value=value, label=label, **arguments).props("dense outlined options-dense")


def add_toggle(options: Any, value: Any, on_change: Callable[..., Any] | None = None) -> ui.toggle:
    return ui.toggle(options, value=value, on_change=on_change).props("no-caps no-wrap unelevated dense")


def add_header() -> ui.element:
    """Add the page's style sheet and its header bar, and return the bar."""
    ui.add_css(_PAGE_CSS)
    ui.colors(primary="#2f81f7", dark="#1b222c")
    with add_box("header") as header:
        ui.html(LOGO_SVG, sanitize=False).classes("logo")
        add_label("rtdic", "brand")
    return header


def update_props(element: ui.element, **props: Any) -> None:
    """Set only the props that have changed, because each assignment sends the element to the browser."""
    changed_props = {name: value for name, value in props.items() if element.props.get(name) != value}
    if changed_props:
        element.props.update(changed_props)


def set_data_attributes(element: ui.element, **attributes: Any) -> None:
    """Set `data-` attributes, which the style sheet selects on."""
    update_props(element, **{f"data-{name}": value for name, value in attributes.items()})


def notify_error(text: str) -> None:
    ui.notify(text, type="negative", timeout=_ERROR_DURATION_MS, multi_line=True)


async def prompt_choice(title: str, explanation: str, *choices: str) -> str | None:
    """Show a dialog with a button for each choice. Return the choice, or None if the user cancels."""
    with ui.context.client.content, ui.dialog() as dialog, ui.card().classes("dialog"):
        add_label(title, "title")
        add_label(explanation)
        with add_box("bar end"):
            add_button("Cancel", None, dialog.close)
            for choice in choices:
                add_button(choice, None, partial(dialog.submit, choice), "primary")
    selected_choice: str | None = await dialog
    dialog.delete()
    return selected_choice
