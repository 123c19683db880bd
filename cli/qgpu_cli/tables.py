"""Prints a report for people. Every name goes in as Text, so that none is read as markup."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from qgpu_cli.report import CardReport, Report

_BAR_WIDTH = 10
_PIPE_WIDTH = 1000


def print_report(report: Report) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH  # whole lines, for grep
    cards = [card for node in report.nodes for card in node.cards]
    if cards:
        with console.capture() as captured:
            console.print(_card_table(report, console))
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))
        console.print(f"\n{_summary(cards)}", soft_wrap=True)
    else:
        console.print("No cards. Label the GPU nodes: kubectl label node NAME qgpu-device-enable=enable")
    notes = [f"{node.name}: {problem}" for node in report.nodes for problem in node.problems]
    notes += dict.fromkeys(card.detail for card in cards if card.state == "unhealthy")
    notes += [f"Pending {pod.namespace}/{pod.pod}: {pod.reason}" for pod in report.pending]
    for note in notes:
        console.print(Text(note, style="yellow"), soft_wrap=True)


def _card_table(report: Report, console: Console) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1))
    for heading in ("CARD", "MODEL", "CORE", "MEMORY (MiB)"):
        table.add_column(heading, no_wrap=True)
    table.add_column("HOLDERS (core, MiB)", overflow="fold")
    blocks = "#." if console.options.ascii_only else "█░"
    width = _BAR_WIDTH if console.width >= 100 else _BAR_WIDTH // 2
    for node in report.nodes:
        for card in node.cards:
            table.add_row(
                Text(f"{node.name}/{card.index}"),
                Text(card.model.removeprefix("NVIDIA ")),
                _bar(card.allocated.core, card.capacity.core, blocks, width),
                _bar(card.allocated.memory_mib, card.capacity.memory_mib, blocks, width),
                _holders(card),
            )
    return table


def _bar(used: int, total: int, blocks: str, width: int) -> Text:
    """Only an unused card looks empty, and only a full one full."""
    filled = (
        width if used >= total > 0 else min(max(round(width * used / max(total, 1)), used > 0), width - 1)
    )
    figures = f" {used:>{len(str(total))}}/{total}"
    return Text.assemble((blocks[0] * filled, "cyan"), (blocks[1] * (width - filled), "dim"), figures)


def _holders(card: CardReport) -> Text:
    lines = [Text(f"{h.namespace}/{h.pod}/{h.container} ({h.core}, {h.memory_mib})") for h in card.holders]
    if card.state != "healthy":
        lines.insert(0, Text(card.state, style="yellow"))
    elif not card.allocated.core:
        lines.append(Text("free", style="green"))
    return Text("\n").join(lines)


def _summary(cards: list[CardReport]) -> str:
    free = sum(card.state == "healthy" and not card.allocated.core for card in cards)
    core = sum(card.allocated.core for card in cards) / sum(card.capacity.core for card in cards)
    memory = sum(card.allocated.memory_mib for card in cards) / (
        sum(c.capacity.memory_mib for c in cards) or 1
    )
    simulated = sum(card.simulated for card in cards)
    note = f" {simulated} of the cards are simulated." if simulated else ""
    allocated = f"Allocated: {core:.0%} of core, {memory:.0%} of memory."
    return f"Whole cards free: {free} of {len(cards)}. {allocated}{note}"
