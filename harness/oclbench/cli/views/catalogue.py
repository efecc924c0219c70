"""What `bench list` shows."""

from typing import Any

from oclbench.api.setting_up import Items, describe_options
from oclbench.cli.views.output import NARROW, heading, make_console, print_json, print_lines, table, text_width, wrapped
from oclbench.specs.settings import Settings, as_assignments, as_typed
from oclbench.support.wording import counted

_ADD_ON_USE = ["Lay one over any method, as in:", "  --method er der++ --with mkd --set mkd.kd_weight=2"]


def show_listing(what: str, items: Items, *, as_json: bool, in_full: bool) -> None:
    if as_json:
        print_json(items)
        return
    width = text_width(NARROW)
    if what in ("methods", "add-ons"):
        lines = _parts_in_full(items, width) if in_full else _parts(what, items, width)
        lines += _shared_settings(width, in_full=in_full) if what == "methods" else _ADD_ON_USE
    else:
        lines = _tables(items, width) if what == "tables" else _datasets(items, width, in_full=in_full)
    print_lines(make_console(), lines)


def _parts(what: str, parts: Items, width: int) -> list[str]:
    count, indent = counted(len(parts), what.removesuffix("s")), max(len(part["name"]) for part in parts) + 2
    lines = [*heading(f"{count}, with their options' defaults. --all explains each option.", width), ""]
    for part in parts:
        lines += wrapped(_about(part), width, lead=part["name"].ljust(indent))
        if part["options"]:
            lines += wrapped(_defaults(part["options"]), width, lead=" " * (indent + 2))
    return [*lines, ""]


def _parts_in_full(parts: Items, width: int) -> list[str]:
    lines = []
    for part in parts:
        needs = f" Needs {', '.join(part['needs'])}." if part["needs"] else ""
        lines += [*heading(f"{part['name']}: {_about(part)}.{needs}", width), *_options(part["options"], width), ""]
    return lines


def _shared_settings(width: int, *, in_full: bool) -> list[str]:
    settings = describe_options(Settings)
    return [
        *heading("Every method also has these settings.", width),
        *(_options(settings, width) if in_full else wrapped(_defaults(settings), width, lead="  ")),
        "A protocol sets its own values; `bench run --dry-run` shows them.",
    ]


def _about(part: dict[str, Any]) -> str:
    return ", ".join(filter(None, (part["title"], part["paper"])))


def _defaults(options: dict[str, dict[str, Any]]) -> str:
    return " ".join(as_assignments({name: field["default"] for name, field in options.items()}))


def _options(options: dict[str, dict[str, Any]], width: int) -> list[str]:
    lines = []
    for name, field in options.items():
        choices = f" ({', '.join(map(str, field['choices']))})" if field["choices"] else ""
        tuned = f"; tuned over {as_typed(field['tune'])}" if field["tune"] else ""
        text = f"{name} = {as_typed(field['default'])}: {field['description']}{choices}{tuned}"
        lines += wrapped(text, width, lead="  ", hang=6)
    return lines


def _tables(items: Items, width: int) -> list[str]:
    lines = heading(f"{len(items)} tables and figures. Run one with: bench run --table ID", width)
    indent = max(len(item["id"]) for item in items) + 4
    for protocol in sorted(dict.fromkeys(item["protocol"] for item in items), key=lambda name: name is None):
        lines += ["", *heading(f"Protocol {protocol}" if protocol else "Illustrations, with no protocol", width)]
        for item in items:
            if item["protocol"] == protocol:
                lines += wrapped(item["title"], width, lead=f"  {item['id']}".ljust(indent))
    return lines


def _datasets(items: Items, width: int, *, in_full: bool) -> list[str]:
    rows = [
        [
            item["name"],
            "yes" if item["ready"] else "no",
            item["classes"],
            f"{item['size']}×{item['size']}",
            f"{item['train_images']:,}",
            f"{item['test_images']:,}",
        ]
        for item in items
    ]
    ready = sum(item["ready"] for item in items)
    lines = [*heading(f"{ready} of {counted(len(items), 'dataset')} are ready.", width), ""]
    lines += table(["Name", "Ready", "Classes", "Size", "Training images", "Test images"], rows)
    for item in items:
        fingerprint = f"fingerprint {item['fingerprint']}" if in_full and item["fingerprint"] else ""
        if more := "; ".join(filter(None, (fingerprint, item["note"]))):
            lines += wrapped(f"{item['name']}: {more}.", width, hang=2)
    return [*lines, "", "To prepare one, or to add your own: bench data prepare NAME [--from PATH]"]
