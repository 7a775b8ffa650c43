"""Which pot is which: the ids that a station has read, in the order of their pots.

Order is all that ties a pot to its id. So no read is ever lost in silence, and whatever casts doubt on the order
holds the rig until the operator has answered a question.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from phytoscan.app.capturing.plant_lists import MAX_ID, check_ids
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import safe_name

MAX_WAITING = 1000

Doubt = Literal[
    "interrupted",  # Stop or a fault ended its scan.
    "restarted",  # The station was closed while it waited.
    "occupied",  # The booth should be empty before its turn, and is not.
    "gone",  # It should be in the booth, and the booth is empty.
    "repeat",  # Its id is in the queue already, or was scanned today.
    "unlisted",  # Its id is not on the list of expected plants.
    "unreadable",  # What was read cannot be an id.
    "rename",  # It was typed as a finished scan's new id, but could be the next pot's barcode.
]
Action = Literal["scan", "in_booth", "cleared", "drop", "rename"]


def capture_name(plant: str) -> str:
    """A new folder name: the id, and the time to the microsecond."""
    return f"{safe_name(plant)}-{datetime.now():%Y%m%d-%H%M%S-%f}"


@dataclass
class Pot:
    """One read. `name` is its capture's folder, and `renames` that of the scan whose new id it may be."""

    plant: str
    name: str
    doubt: Doubt | None = None
    in_booth: bool = False
    renames: str | None = None
    old_id: str | None = None


class Choice(NamedTuple):
    """An answer. It names the pot that it is about, so that a click on a page that lags cannot hit another."""

    label: str
    action: Action
    name: str


class Question(NamedTuple):
    text: str
    choices: list[Choice]


@dataclass
class Lineup:
    """The `pots` that wait, of which the first may be `scanning`.

    Without a `belt` nothing can wait, since the next scan would be of the same plant. Ids that were `refused` for that
    reason stay listed until they are read again. `expected` holds the only ids that pass without a question.
    """

    belt: bool
    expected: Collection[str] | None = None
    pots: list[Pot] = field(default_factory=list)
    scanning: bool = False
    refused: list[str] = field(default_factory=list)
    notice: str = ""

    def read(self, plant: str, scanned_today: Collection[str]) -> None:
        """Take a barcode or a typed id."""
        self.notice = ""
        last = self.pots[-1] if self.pots else None
        if last and last.plant == plant and last.doubt != "rename":
            if last.doubt == "interrupted" and len(self.pots) == 1:
                last.doubt = None  # Reading the pot's own label again says which pot it is.
            else:
                self.notice = f"{plant} was read twice in a row. It counts once."
        elif (self.scanning and not self.belt) or len(self.pots) >= MAX_WAITING:
            self.refused = list(dict.fromkeys([*self.refused, plant[:MAX_ID]]))
        else:
            self._add(Pot(plant[:MAX_ID], capture_name(plant), self._doubt_about(plant, scanned_today)))
            self.refused = [other for other in self.refused if other != plant]

    def propose_id(self, plant: str, old_id: str, scan_name: str) -> None:
        """Take an id that was entered to rename a scan. It holds a place in the queue until that is confirmed."""
        doubt: Doubt = "rename" if _is_id(plant) else "unreadable"
        self._add(Pot(plant[:MAX_ID], capture_name(plant), doubt, renames=scan_name, old_id=old_id))

    def _add(self, pot: Pot) -> None:
        if not self.belt:
            on_table = [one for one in self.pots[:1] if self.scanning or one.doubt in ("interrupted", "restarted")]
            self.refused += [one.plant for one in self.pots[len(on_table) :] if not one.renames]
            self.pots = on_table
        self.pots.append(pot)

    def _doubt_about(self, plant: str, scanned_today: Collection[str]) -> Doubt | None:
        if not _is_id(plant):
            return "unreadable"
        if self.expected is not None and plant not in self.expected:
            return "unlisted"
        return "repeat" if plant in scanned_today or any(pot.plant == plant for pot in self.pots) else None

    def next_pot(self) -> Pot | None:
        """The pot to scan now, if there is one and nothing is in doubt about it."""
        return self.pots[0] if self.pots and not self.pots[0].doubt else None

    def hold(self, doubt: Doubt) -> None:
        """Keep the rig still until the operator has said which pot is next."""
        if pot := self.next_pot():
            pot.doubt = doubt

    def question(self) -> Question | None:
        """What the operator must answer first."""
        pot = next((pot for pot in self.pots if pot.doubt), None)
        if pot is None:
            return None
        plant, name = pot.plant, pot.name
        stray = Choice("No pot goes with it" if self.belt else "Forget it", "drop", name)
        match pot.doubt:
            case "repeat":
                text = f"{plant} has been read before today. Is this a new scan of it?"
                return Question(text, [Choice(f"Scan {plant} again", "scan", name), stray])
            case "unlisted":
                text = f"{plant} is not on the list of plants. Is it a pot's id?"
                return Question(text, [Choice(f"Scan it as {plant}", "scan", name), stray])
            case "unreadable":
                text = f"{plant!r} cannot be an id, which is one line of up to {MAX_ID} characters."
                return Question(text + (" If a pot went with it, take that pot off." if self.belt else ""), [stray])
            case "rename":
                choices = [Choice(f"Rename {pot.old_id} to {plant}", "rename", name)]
                if self.belt:
                    choices.append(Choice(f"No, {plant} is the next pot on the belt", "scan", name))
                text = f"Is {plant} the right id for the scan of {pot.old_id}?"
                return Question(text, [*choices, Choice("Cancel", "drop", name)])
            case "occupied":
                choices = [Choice(f"This is {plant}", "in_booth", name)]
                choices += [Choice("Another, and I have taken it off", "cleared", name)]
                return Question("A pot stands in the booth already. Which pot is this?", choices)
            case "gone":
                text = f"{plant} has left the booth, and nothing is saved for it. Put it back, or take it off the belt."
                choices = [Choice(f"{plant} is back in the booth", "in_booth", name)]
                return Question(text, [*choices, Choice(f"{plant} is taken off", "drop", name)])
        return self._which_pot(pot)

    def _which_pot(self, pot: Pot) -> Question:
        candidates = [pot, *(one for one in self.pots[1:2] if not one.doubt)]
        opening = "The station was restarted. " if pot.doubt == "restarted" else ""
        if self.belt and not pot.in_booth:
            text = f"{pot.plant} has not reached the booth, and nothing is saved for it. Which pot comes next?"
            choices = [Choice(f"{one.plant} comes next", "scan", one.name) for one in candidates]
        else:
            place = "in the booth" if self.belt else "in the rig"
            text = f"{pot.plant} is still {place}, and nothing is saved for it. Which pot is this?"
            choices = [Choice(f"This is {one.plant}", "in_booth", one.name) for one in candidates]
        if self.belt or len(candidates) == 1:
            choices.append(Choice(f"{pot.plant} is taken off", "drop", pot.name))
        return Question(opening + text, choices)

    def answer(self, action: str, name: str) -> Pot:
        """Act on one of the present question's choices, and return the pot that it names."""
        question = self.question()
        if question is None or (action, name) not in [(choice.action, choice.name) for choice in question.choices]:
            raise InputError("That question has been answered already.")
        asked_about = next(pot for pot in self.pots if pot.doubt)
        pot = next(pot for pot in self.pots if pot.name == name)
        if action in ("drop", "rename") or pot is not asked_about:
            self.pots.remove(asked_about)
        pot.doubt, pot.in_booth, self.notice = None, action == "in_booth", ""
        if not self.belt and action == "in_booth":
            self.refused += [one.plant for one in self.pots[1:] if not one.renames]
            del self.pots[1:]
        return pot

    def remove(self, name: str) -> None:
        """Forget a read whose pot is not on the belt."""
        waiting = self.pots[1:] if self.scanning else self.pots
        if (pot := next((pot for pot in waiting if pot.name == name), None)) is None:
            raise InputError("That pot's scan has begun. Press Stop, or set the scan aside when it has ended.")
        self.pots.remove(pot)


def _is_id(text: str) -> bool:
    try:
        check_ids([text])
    except InputError:
        return False
    return True
