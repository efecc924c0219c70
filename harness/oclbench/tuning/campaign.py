"""The searches of one command, and their order: a host's ends before those that start from its values begin."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from oclbench.planning.keys import canonical
from oclbench.planning.tuned_rows import starts_from, with_exact_entries
from oclbench.planning.unmatched import Chosen
from oclbench.specs.settings import owner_and_name
from oclbench.specs.tuned import TunedSettings
from oclbench.support.errors import ArgumentError, InputError
from oclbench.support.values import grouped
from oclbench.tuning.search import Search


class Campaign:
    """One search for each entry that the chosen cells need. A host that is not among them may be in `earlier`."""

    def __init__(
        self, chosen: Chosen, share: float, seeds: int, ranges: Mapping[str, Any], earlier: TunedSettings
    ) -> None:
        first, self.chosen = chosen[0][0], chosen
        ranges = canonical(ranges, [grid.method(place) for grid, place in chosen], first.registry)
        if any(owner_and_name(key)[1] == "validation" for key in (*ranges, *first.overrides)):
            raise ArgumentError("validation", "the held-out share is the same for all trials, so only this sets it.")
        # Entries of the rows that are searched here are left out, so that a repeated command starts as it first did.
        rows = [(grid.method(at).name, grid.row_settings(at), grid.protocol_label(at)) for grid, at in chosen]
        entries = with_exact_entries(earlier, first.store, first.registry).tuned
        self._hosts = TunedSettings(
            tuned=[each for each in entries if (each.method, each.row, each.protocol) not in rows]
        )
        self._search = partial(Search, share=share, seeds=seeds, ranges=ranges)

        searches = {number: self._search(*cell, hosts=self._hosts) for number, cell in enumerate(chosen)}
        self.left_out = list(dict.fromkeys(_nothing_to_search(each) for each in searches.values() if not each.space))
        drafts = {number: search.winner() for number, search in searches.items() if search.space}
        if not drafts:
            raise InputError(f"{' '.join(self.left_out)} Give a range with --range KEY=[LOW,HIGH].")
        self._searches: dict[int, Search] = {}  # by the number of the cell
        for number, *others in grouped(drafts, lambda number: repr(drafts[number].subject)).values():
            if any(drafts[other] != drafts[number] for other in others):
                raise InputError(
                    f"{searches[number].label} has other settings in each of these tables, and a settings file holds "
                    "one entry for it. Tune each table by itself, with its own --out."
                )
            self._searches[number] = searches[number]

    @property
    def searches(self) -> list[Search]:
        return list(self._searches.values())

    def stages(self) -> Iterator[list[Search]]:
        """The searches that can run together. Each stage must have ended before the next is asked for."""
        stages = grouped(self._searches, self._rank)
        for rank in sorted(stages):
            self._searches |= {number: self._search(*self.chosen[number], hosts=self._hosts) for number in stages[rank]}
            yield (searches := [self._searches[number] for number in stages[rank]])
            self._hosts = self._hosts.updated([search.winner() for search in searches])

    def _rank(self, number: int) -> tuple[bool, int, int]:
        """A host has fewer hosts than its variants, or else fewer settings. Controls wait for the rows they match."""
        grid, place = self.chosen[number]
        rows = {repr(row): row for each in self.searches for row in [(each.start.method, each.row)]}
        hosts = sum(starts_from(grid, place, *row) for row in rows.values()) - 1
        return bool(grid.table.rows[place.row].equal_compute), hosts, hosts and len(grid.row_settings(place))


def _nothing_to_search(search: Search) -> str:
    reason = f"it ignores {' and '.join(search.ignored)}" if search.ignored else "all its ranges are fixed"
    return f"Nothing to search for {search.label}: {reason}."
